package remoting

import (
	"strings"
)

// Request codes.
const (
	SendMessage          = 10
	PullMessage          = 11
	QueryMessage         = 12
	QueryConsumerOffset  = 14
	UpdateConsumerOffset = 15
	CreateTopic          = 17
	GetMaxOffset         = 30
	GetMinOffset         = 31
	ViewMessageByID      = 33
	Heartbeat            = 34
	UnregisterClient     = 35
	EndTransaction       = 37
	GetConsumerList      = 38
	CheckTransaction     = 39 // from the broker to a producer
	ConsumersChanged     = 40 // from the broker to a client
	GetRoute             = 105
	GetClusterInfo       = 106
	GetTopicList         = 206
	SendMessageV2        = 310
	SendBatch            = 320
	LitePullMessage      = 361
	QueryAssignment      = 400
)

// Request codes of retries and of administration.
const (
	GetTopicConfigs    = 21
	GetRuntimeInfo     = 28
	SearchOffset       = 29
	GetEarliestTime    = 32
	SendBack           = 36
	CreateGroup        = 200
	GetGroupConfigs    = 201
	GetTopicStats      = 202
	DeleteGroup        = 207
	GetConsumeStats    = 208
	DeleteTopic        = 215
	DeleteTopicRoute   = 216
	ResetOffsets       = 222
	GetTopicConsumers  = 300
	CleanExpiredQueues = 306
	CleanUnusedTopics  = 316
	DeleteExpiredLog   = 329
	GetTopicConfig     = 351
)

// PreviewReset is dlnode's own: a ResetOffsets that stores nothing. A field
// would not do, since a broker that did not know it would reset.
const PreviewReset = 9010

// dlnode's own request codes.
const (
	GetStatus = 9001 // the node's role and log positions, as JSON
	Forward   = 9002 // opens a connection that carries one client's requests to the leader
	GetQueue  = 9003 // a topic and one queue's bounds, as a confirmed leader sees them
	HandOver  = 9004 // from a classic slave to its master: its broker id, and the offsets that it took meanwhile
	Promote   = 9005 // makes a classic slave a master
)

// ProveNode is dlnode's own: a node asks another for a challenge, and then answers it.
const ProveNode = 9050

// Response codes.
const (
	Success                 = 0
	SystemError             = 1
	SystemBusy              = 2
	NotSupported            = 3
	FlushDiskTimeout        = 10
	SlaveNotAvailable       = 11
	FlushSlaveTimeout       = 12
	MessageIllegal          = 13
	ServiceNotAvailable     = 14
	NoPermission            = 16
	TopicNotExist           = 17
	PullNotFound            = 19
	PullRetryImmediately    = 20
	PullOffsetMoved         = 21
	QueryNotFound           = 22
	SubscriptionParseFailed = 23
	SubscriptionNotExist    = 24
	SubscriptionNotLatest   = 25
	GroupNotExist           = 26
)

// CauseField names why a request was refused, where the response code does not. Only dlnode sends and reads it.
const CauseField = "cause"

// A SystemError response to a write that may have been stored has outcomeField. Stock clients show only its
// remark, which therefore begins with OutcomeUnknown. A send with code 10, 11 or 12 was stored, but not as safely
// as the broker is set to. Every other failed write was certainly not stored.
const (
	OutcomeUnknown = "outcome unknown"
	outcomeField   = "outcomeUnknown"
)

// MarkUnknownOutcome makes a response say that its write may have been stored.
func (c *Command) MarkUnknownOutcome() {
	c.Remark = OutcomeUnknown + ": " + strings.TrimPrefix(c.Remark, OutcomeUnknown+": ")
	c.Add(outcomeField, "true")
}

// IsUnknownOutcome reports whether a response says so.
func (c *Command) IsUnknownOutcome() bool { return c.Get(outcomeField) != "" }

// Bits of a pull's sysFlag field.
const (
	PullCommitOffset = 1 // store commitOffset
	PullSuspend      = 2 // wait up to suspendTimeoutMillis for a message
	PullSubscription = 4 // filter by the subscription field, not by the heartbeat's
	PullClassFilter  = 8 // obsolete
)
