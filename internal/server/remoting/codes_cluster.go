package remoting

// Request codes that tools make of a name server, or of a broker about itself.
const (
	GetBrokerConfig  = 26
	PutKV            = 100
	GetKV            = 101
	DeleteKV         = 102
	ListKV           = 219
	GetClusterTopics = 224
	GetSystemTopics  = 304
	ViewStats        = 315
)
