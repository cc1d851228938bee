package broker

import (
	"encoding/hex"
	"errors"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func init() {
	serve(map[int32]handler{
		remoting.GetDigest: onThisNode(func(f *fields) [2]int64 { return [2]int64{f.int64("from"), f.int64("to")} }, (*Broker).digest),
	})
}

func (b *Broker) digest(span [2]int64) (*remoting.Command, error) {
	sum, err := b.store.Digest(b.ctx, span[0], span[1])
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, refuse(remoting.QueryNotFound, "%v", err)
	case err != nil:
		return nil, refuse(remoting.SystemError, "%v", err)
	}
	resp := new(remoting.Command)
	resp.Add("sha256", hex.EncodeToString(sum))
	return resp, nil
}

func describeDamage(all []store.Damage) (described []remoting.Damage) {
	for _, d := range all {
		messages := []remoting.DamagedMessages{}
		for _, run := range d.Messages {
			messages = append(messages, remoting.DamagedMessages(run))
		}
		described = append(described, remoting.Damage{From: d.From, To: d.To, Everywhere: d.Everywhere, Messages: messages})
	}
	return described
}
