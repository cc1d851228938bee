package clientport

import (
	"fmt"
	"math"
	"time"

	"dlnode/internal/broker"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func decodeKeyQuery(x *exchange) broker.KeyQuery {
	return broker.KeyQuery{Query: store.Query{
		Topic: x.topic(), Key: x.text("key"), MaxCount: int(x.intIn("maxNum", 1, math.MaxInt32)),
		Begin: time.UnixMilli(x.int64Or("beginTimestamp", 0)), End: time.UnixMilli(x.int64Or("endTimestamp", math.MaxInt64)),
	}, Unique: x.bool("_UNIQUE_KEY_QUERY")}
}

func encodeKeyHits(x *exchange, res store.QueryResult) *remoting.Command {
	resp := remoting.NewCommand(remoting.Success, "indexLastUpdateTimestamp", max(res.IndexedTime.UnixMilli(), 0), "indexLastUpdatePhyoffset", res.IndexedPos)
	if resp.Body = res.Records; res.Count == 0 {
		resp.Code, resp.Remark = remoting.QueryNotFound, fmt.Sprintf("no message of topic %s has the key %.100q", x.topic(), x.text("key"))
	}
	return resp
}

func recordAt(field string) func(*exchange) broker.RecordAt {
	return func(x *exchange) broker.RecordAt { return broker.RecordAt(x.pos(field)) }
}

func decodeCopySearch(x *exchange) broker.CopySearch {
	s := broker.CopySearch{Topic: x.req.Get("topic"), Key: x.req.Get("key")}
	if s.Key == "" {
		s.Pos = x.pos("offset")
	}
	return s
}

func decodeReadersQuery(x *exchange) broker.ReadersQuery {
	return broker.ReadersQuery(x.optionalGroupQueue())
}
