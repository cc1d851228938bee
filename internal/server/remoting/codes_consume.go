package remoting

// Request codes of locks, filters, replies, and of what tools ask about clients.
const (
	LockQueues             = 41
	UnlockQueues           = 42
	CheckFilter            = 46
	GetConsumerConnections = 203
	GetProducerConnections = 204
	ResetClientOffsets     = 220 // from the broker to a client
	GetConsumerInfo        = 307 // the broker passes it on to a client
	ConsumeDirectly        = 309 // likewise
	SendReply              = 324
	SendReplyV2            = 325
	PushReply              = 326 // from the broker to a client
)

// Their response codes.
const (
	FilterNotExist    = 27
	ConsumerNotOnline = 206
	ConsumerTimeout   = 207
)
