package remoting

import "dlnode/internal/broker/consumers"

const (
	// DescribeGroups is dlnode's own. Its body is a JSON list of names, and its answer has a GroupState for each.
	DescribeGroups = 9062
	// MaxGroupsDescribed bounds that list.
	MaxGroupsDescribed = 1000
)

// A GroupState is how a consumer group is doing.
type GroupState struct {
	Name    string   `json:"group"`
	Members []string `json:"members"` // client ids
	// Idle are the members that get no queues, because others take more than they do.
	Idle     []string           `json:"idle,omitempty"`
	Lags     map[string]int64   `json:"lags"` // by topic
	Problems consumers.Problems `json:"problems,omitempty"`
}
