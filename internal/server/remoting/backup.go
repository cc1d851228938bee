package remoting

// dlnode's own requests for a backup, which a node answers from its own store. The
// answer to a read has the bytes, fewer if they end, and their CRC-32C in the field crc.
const (
	OfferBackup = 9140 // answered with the committed log's bounds and identity, as JSON
	ReadLog     = 9141 // fields pos and length
	ReadBase    = 9142 // fields pos, of the segment, and skip and length within its base state
)
