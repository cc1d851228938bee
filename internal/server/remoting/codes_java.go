package remoting

// Request codes of a Java slave, beside GetTopicConfigs and GetGroupConfigs. The last three are 5.x's.
const (
	GetAllOffsets      = 43
	GetDelayOffsets    = 45
	GetTimerCheckpoint = 60
	GetTimerMetrics    = 61
	GetRequestModes    = 402
)
