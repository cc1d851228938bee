package remoting

// GetDigest has a node check and repair a stretch of its committed log, given
// by the fields from and to. The answer's field sha256 is that stretch's, in hex.
const GetDigest = 9030

// Damage is a stretch of a node's log that it cannot repair, as GetStatus reports it.
type Damage struct {
	From       int64             `json:"from"`
	To         int64             `json:"to"`
	Everywhere bool              `json:"everywhere"`
	Messages   []DamagedMessages `json:"messages"`
}

// DamagedMessages are those of one queue from one offset up to, and without, another.
type DamagedMessages struct {
	Topic   string `json:"topic"`
	QueueID int32  `json:"queueId"`
	From    int64  `json:"fromOffset"`
	To      int64  `json:"toOffset"`
}

// Repairs counts what a node has put right since it started.
type Repairs struct {
	Frames   int64 `json:"frames"`
	Bytes    int64 `json:"bytes"`
	Files    int64 `json:"files"`
	Rebuilds int64 `json:"rebuilds"`
}
