package record

import "testing"

func BenchmarkAppend(b *testing.B) {
	f := Fields{Topic: "T", Body: make([]byte, 1024), Properties: "UNIQ_KEY\x017F000001000000000000100000000000"}
	b.ReportAllocs()
	for buf := []byte(nil); b.Loop(); {
		buf = Append(buf[:0], &f)
	}
}

func BenchmarkParse(b *testing.B) {
	raw := Append(nil, &Fields{Topic: "T", Body: make([]byte, 1024), Properties: "UNIQ_KEY\x017F000001000000000000100000000000"})
	for b.Loop() {
		r, _, err := Parse(raw)
		if err != nil {
			b.Fatal(err)
		}
		_, properties := r.Tail()
		ReadLabels(Text(properties))
	}
}
