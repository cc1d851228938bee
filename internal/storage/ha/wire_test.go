package ha

import (
	"reflect"
	"testing"
)

// A master of a release without proofs sends no nonce, not even an empty one.
func TestGreetingMayEndBeforeItsNonce(t *testing.T) {
	want := greeting{Identity: Identity{ID: "n0"}, name: "c/b", segmentSize: 4096, lineage: "L", resumptions: []int64{3}}
	body := want.frame()[headerSize:]
	if got, err := parseGreeting(body[:len(body)-1]); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v, want %+v", got, err, want)
	}
	if _, err := parseGreeting(body[:len(body)-2]); err == nil {
		t.Error("a greeting that ends sooner is accepted")
	}
}
