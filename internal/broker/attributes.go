package broker

import (
	"fmt"
	"slices"
	"strings"
)

// messageTypes are the values of RocketMQ 5's topic attribute message.type.
var messageTypes = []string{"UNSPECIFIED", "NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED"}

// parseAttributes reads a list of changes such as "+message.type=FIFO,-reserve.time".
// It returns the message type that they ask for, if they name one; "" removes it.
//
// That type is a label: in RocketMQ too, only the gRPC proxy enforces it. Any
// other attribute is taken only if it describes what dlnode does anyway.
func parseAttributes(list string) (messageType *string, err error) {
	for change := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		switch name, value, _ := strings.Cut(change, "="); {
		case change == "-message.type", name == "+message.type" && slices.Contains(messageTypes, value):
			value = strings.Clone(value)
			messageType = &value
		case name == "+message.type":
			return nil, fmt.Errorf("message.type %.40q: want one of %s", value, strings.Join(messageTypes, ", "))
		case change == "+queue.type=SimpleCQ", change == "+cleanup.policy=DELETE", change == "+reserve.time=-1", change == "-reserve.time":
		default:
			return nil, fmt.Errorf("topic attribute %.80q is not supported: only message.type is", change)
		}
	}
	return messageType, nil
}
