package remoting

// dlnode's own requests, which the replicas of a group or pair make of each other.
const (
	GetUnread     = 9110 // of the leader; answered with what consumers still have to read, as JSON
	GetHoldings   = 9111 // field knownStart; answered with where the node's log and queues begin, as JSON
	ReadReplica   = 9112 // the fields of a replicas.Search; answered with an offset, and records
	LookUpReplica = 9113 // field pos; answered with the record there
)
