package clientport

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// Clients spell a heartbeat in different ways. Java and Go write an enum's name, and C++ its ordinal.
// C++ also writes subVersion as text. Decoding ends these differences: what follows sees Java's names.

// An enum has the constants of one of Java's enums, in the order of their ordinals. C++ has the same order.
type enum []string

var (
	consumeTypes  = enum{"CONSUME_ACTIVELY", "CONSUME_PASSIVELY", "CONSUME_POP"}
	messageModels = enum{"BROADCASTING", "CLUSTERING", "LITE_SELECTIVE"}
	startPoints   = enum{
		"CONSUME_FROM_LAST_OFFSET", "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST", "CONSUME_FROM_MIN_OFFSET",
		"CONSUME_FROM_MAX_OFFSET", "CONSUME_FROM_FIRST_OFFSET", "CONSUME_FROM_TIMESTAMP",
	}
)

// name returns the constant that a JSON value stands for. A name that is not in e counts as
// absent, as it does for the Java broker: the Go client sends "UNKNOWN".
func (e enum) name(field string, value any) (string, error) {
	switch v := value.(type) {
	case nil:
		return "", nil
	case string:
		for _, name := range e {
			if strings.EqualFold(name, v) {
				return name, nil
			}
		}
		return "", nil
	case float64:
		for ordinal, name := range e {
			if v == float64(ordinal) {
				return name, nil
			}
		}
		return "", fmt.Errorf("%s is %v: want a name, or an ordinal from 0 to %d", field, v, len(e)-1)
	}
	return "", fmt.Errorf("%s is neither a name nor an ordinal", field)
}

func (d *consumerData) UnmarshalJSON(text []byte) error {
	type plain consumerData // without this method
	sent := struct {
		*plain
		Type  any `json:"consumeType"`
		Model any `json:"messageModel"`
		From  any `json:"consumeFromWhere"`
	}{plain: (*plain)(d)}
	if err := json.Unmarshal(text, &sent); err != nil {
		return err
	}
	var typeErr, modelErr, fromErr error
	d.Type, typeErr = consumeTypes.name("consumeType", sent.Type)
	d.Model, modelErr = messageModels.name("messageModel", sent.Model)
	d.From, fromErr = startPoints.name("consumeFromWhere", sent.From)
	return cmp.Or(typeErr, modelErr, fromErr)
}

func (s *subscription) UnmarshalJSON(text []byte) error {
	type plain subscription // without this method
	sent := struct {
		*plain
		Version json.Number `json:"subVersion"` // takes a number with or without quotes
	}{(*plain)(s), "0"}
	err := json.Unmarshal(text, &sent)
	if err != nil {
		return err
	}
	if s.Version, err = strconv.ParseInt(string(sent.Version), 10, 64); err != nil {
		return fmt.Errorf("subVersion is %.40s: want a whole number of 64 bits", sent.Version)
	}
	return nil
}
