package record

// AroundBody returns the two parts of the record that its CRC does not cover.
func (r Record) AroundBody() (before, after []byte) {
	at := r.atBody() + 4
	return r[:at], r[at+len(r.Body()):]
}
