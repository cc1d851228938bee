package remoting

import (
	"encoding/binary"
	"fmt"
)

// batchOverhead is the size of an entry with no body and no properties:
//
//	i32 size | i32 magic | i32 crc | i32 flag | i32 + body | i16 + properties
//
// Clients leave magic and crc zero.
const batchOverhead = 22

// BatchEntry is one message in the body of a SendBatch request.
type BatchEntry struct {
	Flag       int32
	Body       []byte
	Properties string // in wire form, at most 32767 bytes
}

// AppendBatchEntry appends e to a batch body.
func AppendBatchEntry(dst []byte, e BatchEntry) []byte {
	be := binary.BigEndian
	dst = be.AppendUint32(dst, uint32(batchOverhead+len(e.Body)+len(e.Properties)))
	dst = be.AppendUint64(dst, 0)
	dst = be.AppendUint32(dst, uint32(e.Flag))
	dst = append(be.AppendUint32(dst, uint32(len(e.Body))), e.Body...)
	return append(be.AppendUint16(dst, uint16(len(e.Properties))), e.Properties...)
}

// CutBatchEntry returns the first entry of a batch body, which it borrows, and
// the bytes after it.
func CutBatchEntry(batch []byte) (e BatchEntry, rest []byte, err error) {
	c := cursor{rest: view(batch)}
	size := c.uint(4)
	c.take(8)
	e.Flag = int32(c.uint(4))
	bodySize := len(c.take(c.uint(4)))
	e.Properties = c.take(c.uint(2))
	if c.short {
		return BatchEntry{}, nil, fmt.Errorf("entry runs past the %d bytes left in the batch", len(batch))
	}
	used := len(batch) - len(c.rest)
	if uint32(used) != size {
		return BatchEntry{}, nil, fmt.Errorf("entry claims %d bytes and holds %d", int32(size), used)
	}
	const bodyAt = batchOverhead - 2
	e.Body = batch[bodyAt : bodyAt+bodySize : bodyAt+bodySize]
	return e, batch[used:], nil
}
