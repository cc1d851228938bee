package wire

// A Field is one named value in the header of a request or a response.
type Field struct{ Name, Value string }
