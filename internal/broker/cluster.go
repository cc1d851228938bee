package broker

import (
	"bytes"
	"maps"
	"slices"

	"github.com/magiconair/properties"

	"dlnode/internal/server/remoting"
)

// What tools ask a name server, or a broker about itself, beyond routes and topics.
func init() {
	serve(map[int32]handler{
		remoting.PutKV:            leaderWrite(parseKVEntry, (*conn).putKV),
		remoting.GetKV:            leaderRead(parseKVKey, (*Broker).getKV),
		remoting.DeleteKV:         leaderWrite(parseKVKey, (*conn).deleteKV),
		remoting.ListKV:           leaderRead(parseKVNamespace, (*Broker).listKV),
		remoting.GetClusterTopics: leaderRead(func(f *fields) string { return f.text("cluster") }, (*Broker).clusterTopics),
		remoting.GetSystemTopics:  onThisNode(noFields, (*Broker).systemTopics),
		remoting.GetBrokerConfig:  onThisNode(noFields, (*Broker).brokerConfig),
		remoting.ViewStats:        onThisNode(parseStatsQuery, (*Broker).viewStats),
	})
}

func topicListResponse(names []string) *remoting.Command {
	return &remoting.Command{Body: toJSON(map[string][]string{"topicList": names})}
}

func (b *Broker) clusterTopics(cluster string) (*remoting.Command, error) {
	if cluster != b.opts.ClusterName {
		return topicListResponse([]string{}), nil
	}
	return topicListResponse(b.topicNames()), nil
}

func (b *Broker) systemTopics(nothing) (*remoting.Command, error) {
	return topicListResponse(slices.Sorted(maps.Keys(b.topics.builtin))), nil
}

func (b *Broker) brokerConfig(nothing) (*remoting.Command, error) {
	p := properties.LoadMap(b.opts.Settings)
	p.DisableExpansion, p.WriteSeparator = true, "="
	p.Sort()
	var body bytes.Buffer
	_, err := p.Write(&body, properties.ISO_8859_1)
	resp := &remoting.Command{Body: body.Bytes()}
	resp.Add("version", `{"counter":0,"timestamp":0}`) // settings do not change while a node runs
	return resp, err
}
