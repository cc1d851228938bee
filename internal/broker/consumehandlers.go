package broker

import "dlnode/internal/server/remoting"

func init() {
	serve(map[int32]handler{
		remoting.LockQueues:             viaLane(parseLockRequest, &lockJob),
		remoting.UnlockQueues:           viaLane(parseLockRequest, &lockJob),
		remoting.CheckFilter:            onThisNode(parseFilterCheck, (*Broker).checkFilter),
		remoting.GetConsumerConnections: leaderRead((*fields).group, (*Broker).consumerConnections),
		remoting.GetProducerConnections: leaderRead(producerGroupField, (*Broker).producerConnections),
		remoting.GetConsumerInfo:        viaLane(parseQuestion, &questionJob),
		remoting.ConsumeDirectly:        viaLane(parseQuestion, &questionJob),
		remoting.SendReply:              (*conn).sendReply,
		remoting.SendReplyV2:            (*conn).sendReply,
	})
}
