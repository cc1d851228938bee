package remoting

import "encoding/json"

// GetPulse is how a node's console asks another member what it has been doing.
const GetPulse = 9090

// Pulse answers GetPulse. Its counts are since the node started.
type Pulse struct {
	Status      json.RawMessage `json:"status"` // as GetStatus gives it
	MessagesIn  int64           `json:"messagesIn"`
	BytesIn     int64           `json:"bytesIn"`
	MessagesOut int64           `json:"messagesOut"`
	// Sends counts puts by their time, in the buckets of meter.Bounds.
	Sends []int64 `json:"sends"`
}
