package remoting

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// maxDepth bounds the nesting of values that the decoder skips.
const maxDepth = 32

// special marks the bytes that cannot stand for themselves in a JSON string.
// All others pass through, so text that is not UTF-8 survives a forward.
var special = func() (t [256]bool) {
	for b := range ' ' {
		t[b] = true
	}
	t['"'], t['\\'] = true, true
	return t
}()

// plainEnd returns the index of the first special byte at or after i, or len(s).
func plainEnd(s string, i int) int {
	for i < len(s) && !special[s[i]] {
		i++
	}
	return i
}

func (c *Command) appendJSON(dst []byte) []byte {
	dst = strconv.AppendInt(append(dst, `{"code":`...), int64(c.Code), 10)
	dst = append(dst, `,"extFields":{`...)
	for i, f := range c.Fields {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendString(append(appendString(dst, f.Name), ':'), f.Value)
	}
	dst = strconv.AppendInt(append(dst, `},"flag":`...), int64(c.Flag), 10)
	dst = strconv.AppendInt(append(dst, `,"language":"GO","opaque":`...), int64(c.Opaque), 10)
	if c.Remark != "" {
		dst = appendString(append(dst, `,"remark":`...), c.Remark)
	}
	return append(dst, jsonEnd...)
}

var jsonEnd = `,"version":` + strconv.Itoa(version) + `}`

func appendString(dst []byte, s string) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	for {
		i := plainEnd(s, 0)
		dst = append(dst, s[:i]...)
		if i == len(s) {
			return append(dst, '"')
		}
		if b := s[i]; b < ' ' {
			dst = append(dst, '\\', 'u', '0', '0', hex[b>>4], hex[b&15])
		} else {
			dst = append(dst, '\\', b)
		}
		s = s[i+1:]
	}
}

// jsonDecoder reads one header. The first failure moves it to the end of the
// input, where every method returns at once, so callers check once.
type jsonDecoder struct {
	src string
	at  int
	cmd *Command
	err error
}

func (c *Command) decodeJSON(header string) error {
	d := jsonDecoder{src: header, cmd: c}
	for more := d.open('{', '}'); more; more = d.more('}') {
		switch d.key() {
		case "code":
			c.Code = d.int32()
		case "opaque":
			c.Opaque = d.int32()
		case "flag":
			c.Flag = d.int32()
		case "language":
			name, _ := d.value(1)
			c.Sender.Language = languageNamed(name)
		case "version":
			c.Sender.Version = versionOf(d.value(1))
		case "remark":
			c.Remark, _ = d.value(1)
		case "extFields":
			d.fields()
		default:
			d.value(1)
		}
	}
	if d.peek(); d.at < len(d.src) {
		d.fail("the end of the header")
	}
	return d.err
}

// fields reads extFields. Like Java it takes a number or boolean for its text.
func (d *jsonDecoder) fields() {
	if d.word("null") {
		return
	}
	for more := d.open('{', '}'); more; more = d.more('}') {
		d.plainFields()
		name := d.key()
		value, ok := d.value(2)
		if !ok {
			continue
		}
		if len(d.cmd.Fields) == maxFields {
			d.fail("at most " + strconv.Itoa(maxFields) + " fields")
			return
		}
		d.cmd.Add(name, value)
	}
}

// plainFields is a short cut through fields as stock clients write most: "name":"value",
// with no space and no escape. It stops before any other, and before the last.
func (d *jsonDecoder) plainFields() {
	s, at, fields := d.src, d.at, d.cmd.Fields
	for at < len(s) && s[at] == '"' && len(fields) < maxFields {
		nameEnd := plainEnd(s, at+1)
		if !strings.HasPrefix(s[nameEnd:], `":"`) {
			break
		}
		end := plainEnd(s, nameEnd+3)
		if !strings.HasPrefix(s[end:], `",`) {
			break
		}
		fields, at = append(fields, Field{Name: s[at+1 : nameEnd], Value: s[nameEnd+3 : end]}), end+2
	}
	d.at, d.cmd.Fields = at, fields
}

func (d *jsonDecoder) fail(want string) {
	if d.err == nil {
		d.err = malformed("JSON header, byte %d: want %s", d.at, want)
	}
	d.at = len(d.src)
}

// peek skips white space and returns the next byte, or 0 at the end.
func (d *jsonDecoder) peek() byte {
	for ; d.at < len(d.src); d.at++ {
		if b := d.src[d.at]; b > ' ' || b != ' ' && b != '\t' && b != '\n' && b != '\r' {
			return b
		}
	}
	return 0
}

func (d *jsonDecoder) accept(b byte) bool {
	if d.peek() != b {
		return false
	}
	d.at++
	return true
}

func (d *jsonDecoder) expect(b byte) bool {
	if d.skip(b, b) || d.accept(b) {
		return true
	}
	d.fail(strconv.QuoteRune(rune(b)))
	return false
}

func (d *jsonDecoder) word(w string) bool {
	if d.peek(); !strings.HasPrefix(d.src[d.at:], w) {
		return false
	}
	d.at += len(w)
	return true
}

// open enters an object or array and reports whether it has a first member.
func (d *jsonDecoder) open(opening, closing byte) bool {
	return d.expect(opening) && !d.accept(closing)
}

// more reports whether another member follows, and otherwise leaves the container.
func (d *jsonDecoder) more(closing byte) bool {
	if d.accept(',') {
		return true
	}
	d.expect(closing)
	return false
}

func (d *jsonDecoder) key() string {
	s := d.string()
	d.expect(':')
	return s
}

// value reads any value. It returns the text of a string, number or boolean,
// and false for null, an object or an array.
func (d *jsonDecoder) value(depth int) (string, bool) {
	switch b := d.peek(); {
	case b == '"':
		return d.string(), true
	case (b == '{' || b == '[') && depth == maxDepth:
		d.fail("at most " + strconv.Itoa(maxDepth) + " levels of nesting")
	case b == '{':
		for more := d.open('{', '}'); more; more = d.more('}') {
			d.key()
			d.value(depth + 1)
		}
	case b == '[':
		for more := d.open('[', ']'); more; more = d.more(']') {
			d.value(depth + 1)
		}
	case b <= '9':
		return d.number(), true
	case d.word("true"):
		return "true", true
	case d.word("false"):
		return "false", true
	case !d.word("null"):
		d.fail("a value")
	}
	return "", false
}

func (d *jsonDecoder) int32() int32 {
	n, err := strconv.Atoi(d.number())
	if err != nil || n != int(int32(n)) {
		d.fail("a 32-bit integer")
	}
	return int32(n)
}

func (d *jsonDecoder) number() string {
	d.peek()
	start := d.at
	d.skip('-', '-')
	if !d.skip('0', '0') {
		d.digits()
	}
	if d.skip('.', '.') {
		d.digits()
	}
	if d.skip('e', 'E') {
		d.skip('+', '-')
		d.digits()
	}
	return d.src[start:d.at]
}

// skip passes the very next byte if it is a or b.
func (d *jsonDecoder) skip(a, b byte) bool {
	if d.at == len(d.src) || d.src[d.at] != a && d.src[d.at] != b {
		return false
	}
	d.at++
	return true
}

func (d *jsonDecoder) digits() {
	start := d.at
	for d.at < len(d.src) && d.src[d.at]-'0' <= 9 {
		d.at++
	}
	if d.at == start {
		d.fail("a digit")
	}
}

// string borrows a string that has no escapes, and builds any other in the
// command's arena.
func (d *jsonDecoder) string() string {
	if !d.expect('"') {
		return ""
	}
	from := d.at
	d.at = plainEnd(d.src, from)
	if d.skip('"', '"') {
		return d.src[from : d.at-1]
	}
	out := d.cmd.arena
	start := len(out)
	for {
		out = append(out, d.src[from:d.at]...)
		if d.skip('"', '"') {
			d.cmd.arena = out
			return view(out[start:])
		}
		if !d.skip('\\', '\\') {
			d.fail("a closing quote")
			return ""
		}
		out = utf8.AppendRune(out, d.escape())
		from = d.at
		d.at = plainEnd(d.src, from)
	}
}

// escape reads what follows a backslash. Half a surrogate pair becomes U+FFFD.
func (d *jsonDecoder) escape() rune {
	if rest := d.src[d.at:]; len(rest) > 4 && rest[:4] == "u000" && rest[4]-'0' <= 9 { // the separators of properties
		d.at += 5
		return rune(rest[4] - '0')
	}
	if d.skip('u', 'u') {
		r := d.hex4()
		if !utf16.IsSurrogate(r) {
			return r
		}
		if next := d.at; strings.HasPrefix(d.src[next:], `\u`) {
			d.at += 2
			if r = utf16.DecodeRune(r, d.hex4()); r != utf8.RuneError || d.err != nil {
				return r
			}
			d.at = next
		}
		return utf8.RuneError
	}
	if d.at < len(d.src) {
		if i := strings.IndexByte(`"\/bfnrt`, d.src[d.at]); i >= 0 {
			d.at++
			return rune("\"\\/\b\f\n\r\t"[i])
		}
	}
	d.fail("an escape")
	return 0
}

func (d *jsonDecoder) hex4() rune {
	if end := d.at + 4; end <= len(d.src) {
		if n, err := strconv.ParseUint(d.src[d.at:end], 16, 16); err == nil {
			d.at = end
			return rune(n)
		}
	}
	d.fail("four hex digits")
	return 0
}
