package broker

import (
	"fmt"
	"hash/crc32"

	"dlnode/internal/base/disk"
	"dlnode/internal/server/remoting"
)

// A backup's connection is not read while a request is answered, so it costs one read's memory, and the node keeps no state for it.
func init() {
	serve(map[int32]handler{
		remoting.OfferBackup: onThisNode(noFields, func(b *Broker, _ nothing) (*remoting.Command, error) {
			offer, err := b.store.OfferBackup(b.ctx)
			return &remoting.Command{Body: toJSON(offer)}, err
		}),
		remoting.ReadLog: backupRead(false, func(b *Broker, r stretch) ([]byte, error) { return b.store.ReadLog(r.pos, int(r.length)) }),
		remoting.ReadBase: backupRead(true, func(b *Broker, r stretch) ([]byte, error) {
			base, err := b.store.BaseState(r.pos)
			base = base[min(r.skip, int64(len(base))):]
			return base[:min(r.length, int64(len(base)))], err
		}),
	})
}

type stretch struct{ pos, skip, length int64 }

func backupRead(skips bool, read func(*Broker, stretch) ([]byte, error)) handler {
	parse := func(f *fields) stretch {
		r := stretch{pos: f.int64("pos"), length: f.int64("length")}
		if skips {
			r.skip = f.int64("skip")
		}
		return r
	}
	return onThisNode(parse, func(b *Broker, r stretch) (*remoting.Command, error) {
		if min(r.pos, r.skip, r.length) < 0 || r.length > remoting.MaxBackupRead {
			return nil, fmt.Errorf("pos %d, skip %d, length %d: want none below 0, and a length of at most %d", r.pos, r.skip, r.length, remoting.MaxBackupRead)
		}
		data, err := read(b, r)
		resp := &remoting.Command{Body: data}
		resp.AddInt("crc", int64(crc32.Checksum(data, disk.Castagnoli)))
		return resp, err
	})
}
