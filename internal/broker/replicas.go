package broker

import (
	"cmp"
	"context"
	"errors"
	"math"

	"dlnode/internal/broker/replicas"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func init() {
	serve(map[int32]handler{
		remoting.GetHoldings: func(c *conn, req *remoting.Command) error {
			f := fields{req: req}
			if known := f.int64Or("knownStart", -1); f.err == nil {
				c.replica.Store(true)
				c.reply(callerOf(req), &remoting.Command{Body: toJSON(c.b.replicas.Holdings(known))})
			}
			return f.err
		},
		remoting.LookUpReplica: onThisNode(func(f *fields) int64 { return f.intIn("pos", 0, math.MaxInt64) }, func(b *Broker, pos int64) (*remoting.Command, error) {
			records, err := b.store.Lookup(pos)
			return &remoting.Command{Body: records}, err
		}),
		remoting.ReadReplica: onThisNode(parseReplicaSearch, func(b *Broker, q replicas.Search) (*remoting.Command, error) {
			return b.replicas.Answer(b.serving, q)
		}),
	})
}

func parseReplicaSearch(f *fields) replicas.Search {
	count := func(name string) int64 { return f.intOr(name, 0, 0, math.MaxInt64) }
	return replicas.Search{
		Topic: f.topic("topic"), Queue: f.queueID(), Generation: f.req.Get("generation"),
		Offset: count("queueOffset"), Time: count("timestamp"), Below: count("below"),
		MaxCount: int(min(count("maxMsgNums"), maxPullCount)), MaxBytes: int(min(cmp.Or(count("maxMsgBytes"), maxPullBytes), maxPullBytes)),
	}
}

// watchRetention follows what the other replicas hold, and tells the store what consumers have read.
func (b *Broker) watchRetention() {
	w := b.offsets
	state, _ := w.kept.snapshot()
	b.replicas = replicas.New(replicas.Options{
		Store: b.store,
		Dial:  func(ctx context.Context, addr string) (*remoting.Client, error) { return b.dial(ctx, addr, otherNode) },
		Notes: state.Replicas,
		Save: func(notes map[string]replicas.Note) (err error) {
			w.exclusively(func() {
				state, _ := w.kept.snapshot()
				state.Replicas = notes
				err = w.saveKept(state, false)
			})
			return err
		},
	})
	b.background.Go(func() { b.replicas.Run(b.serving) })
	b.store.SetReaders(slowestReaders{b})
}

// readElsewhere is the store's Get for messages that this replica has deleted.
func (b *Broker) readElsewhere(get store.GetRequest) (store.GetResult, error) {
	res, err := b.replicas.Get(b.serving, get)
	return res, b.waitsForReplica(get.Group, err)
}

// waitsForReplica turns replicas.ErrAway into a refusal that clients repeat their request after.
// They do not show it, so it is logged.
func (b *Broker) waitsForReplica(group string, err error) error {
	if !errors.Is(err, replicas.ErrAway) {
		return err
	}
	b.complain("a consumer waits for messages that this node has deleted", "group", group, "error", err)
	return refuse(remoting.ServiceNotAvailable, "%v", err)
}
