package remoting

import "encoding/binary"

// The binary header is
//
//	i16 code | u8 language | i16 version | i32 opaque | i32 flag | i32 + remark | i32 + fields
//
// and each field is i16 + name, i32 + value.

const languageGo = 9

func (c *Command) appendBinary(dst []byte) []byte {
	be := binary.BigEndian
	dst = be.AppendUint16(dst, uint16(c.Code))
	dst = append(dst, languageGo)
	dst = be.AppendUint16(dst, version)
	dst = be.AppendUint32(dst, uint32(c.Opaque))
	dst = be.AppendUint32(dst, uint32(c.Flag))
	dst = append(be.AppendUint32(dst, uint32(len(c.Remark))), c.Remark...)
	dst = be.AppendUint32(dst, 0)
	start := len(dst)
	for _, f := range c.Fields {
		dst = append(be.AppendUint16(dst, uint16(len(f.Name))), f.Name...)
		dst = append(be.AppendUint32(dst, uint32(len(f.Value))), f.Value...)
	}
	be.PutUint32(dst[start-4:], uint32(len(dst)-start))
	return dst
}

func (c *Command) decodeBinary(header string) error {
	h := cursor{rest: header}
	c.Code = int32(int16(h.uint(2)))
	c.Sender = Sender{languageOf(int(h.uint(1))), int32(h.uint(2))}
	c.Opaque = int32(h.uint(4))
	c.Flag = int32(h.uint(4))
	c.Remark = h.take(h.uint(4))
	fields := cursor{rest: h.take(h.uint(4))}
	if h.short || h.rest != "" {
		return malformed("the lengths in a binary header do not add up to its %d bytes", len(header))
	}
	for fields.rest != "" {
		name := fields.take(fields.uint(2))
		value := fields.take(fields.uint(4))
		if fields.short {
			return malformed("field %d runs past the end of a binary header", len(c.Fields))
		}
		if len(c.Fields) == maxFields {
			return malformed("over %d fields", maxFields)
		}
		c.Add(name, value)
	}
	return nil
}

// cursor takes big-endian values off a string. Past the end it yields zero
// values and sets short, so callers check once.
type cursor struct {
	rest  string
	short bool
}

func (c *cursor) take(n uint32) string {
	if uint64(n) > uint64(len(c.rest)) {
		c.rest, c.short = "", true
		return ""
	}
	s := c.rest[:n]
	c.rest = c.rest[n:]
	return s
}

func (c *cursor) uint(size uint32) (n uint32) {
	s := c.take(size)
	for i := range len(s) {
		n = n<<8 | uint32(s[i])
	}
	return n
}
