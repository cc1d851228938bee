package broker

import (
	"errors"
	"fmt"
	"math"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

// query finds messages by something other than their queue offset.
type query struct {
	// run answers from this replica. missed means that a newer one might find more.
	run func(*conn, *remoting.Command) (resp *remoting.Command, missed bool)
	job jobKind
}

var (
	keyQuery = newQuery((*conn).findByKey)
	idQuery  = newQuery((*conn).findByID)
)

func newQuery(run func(*conn, *remoting.Command) (*remoting.Command, bool)) query {
	answer := func(j *job) *remoting.Command {
		resp, _ := run(j.c, &j.req)
		return resp
	}
	return query{run, jobKind{replyCost: largeReplyCost, lead: confirmed(answer), leaderless: answer}}
}

// find asks the leader for what this replica lacks, so that a message can be
// found on any node as soon as its send is acknowledged.
func (c *conn) find(req *remoting.Command, q *query) error {
	if resp, missed := q.run(c, req); !missed || c.b.leader().local {
		c.reply(callerOf(req), resp)
	} else {
		c.lane.add(c.newJob(&q.job, req))
	}
	return nil
}

func (c *conn) findByKey(req *remoting.Command) (resp *remoting.Command, missed bool) {
	b := c.b
	f := fields{req: req}
	q := store.Query{
		Topic:    f.topic("topic"),
		Key:      f.text("key"),
		MaxCount: int(f.intIn("maxNum", 1, math.MaxInt32)),
		Begin:    time.UnixMilli(f.int64Or("beginTimestamp", 0)),
		End:      time.UnixMilli(f.int64Or("endTimestamp", math.MaxInt64)),
	}
	if f.bool("_UNIQUE_KEY_QUERY") {
		q.MaxCount = b.opts.UniqueKeyQueryCount
	}
	if f.err != nil {
		return failure(f.err), false
	}
	// Java asks every broker name in the route and joins the answers.
	viaAlias := req.Get("bname") == b.opts.BrokerName+aliasSuffix
	var res store.QueryResult
	if !viaAlias {
		var err error
		if res, err = c.queryPermitted(req, q); err != nil {
			return failure(err), false
		}
	}
	deferred.HideMarks(res.Records)
	resp = &remoting.Command{Body: res.Records}
	resp.AddInt("indexLastUpdateTimestamp", max(res.IndexedTime.UnixMilli(), 0))
	resp.AddInt("indexLastUpdatePhyoffset", res.IndexedPos)
	if res.Count == 0 {
		resp.Code, resp.Remark = remoting.QueryNotFound, fmt.Sprintf("no message of topic %s has the key %.100q", q.Topic, q.Key)
	}
	return resp, res.Count == 0 && !viaAlias
}

// queryPermitted leaves out the copies that the sender of req may not read.
func (c *conn) queryPermitted(req *remoting.Command, q store.Query) (store.QueryResult, error) {
	res, err := c.b.store.Query(q)
	if err != nil || !c.b.opts.holdsCopies(q.Topic) {
		return res, err
	}
	sender, err := c.viewerOf(req)
	if err == nil {
		res.Records, res.Count, err = sender.readable(res.Records)
	}
	return res, err
}

func (c *conn) findByID(req *remoting.Command) (resp *remoting.Command, missed bool) {
	b := c.b
	f := fields{req: req}
	pos := f.intIn("offset", 0, math.MaxInt64)
	if f.err != nil {
		return failure(f.err), false
	}
	records, err := b.store.Lookup(pos)
	if err != nil {
		return failure(err), errors.Is(err, store.ErrNotFound)
	}
	if err := c.checkRead(req, records); err != nil {
		return failure(err), false
	}
	deferred.HideMarks(records)
	return &remoting.Command{Body: records}, false
}
