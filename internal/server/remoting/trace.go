package remoting

// dlnode's own requests for tools. Their answers are the JSON of the types in package broker, and have only what the sender may read.
const (
	FindCopies     = 9060 // fields topic (optional), and key or offset; answered with Copies
	GetReaders     = 9061 // fields topic, queueId and consumerGroup (optional); answered with Readers
	DescribeGroups = 9062 // its body is a list of names; answered with a GroupState for each
)
