package broker

import "dlnode/internal/server/remoting"

func init() {
	serve(adminHandlers)
	serve(map[int32]handler{
		remoting.SendMessage:         (*conn).sendIfPermitted,
		remoting.SendMessageV2:       (*conn).sendIfPermitted,
		remoting.SendBatch:           (*conn).sendIfPermitted,
		remoting.PullMessage:         (*conn).pull,
		remoting.LitePullMessage:     (*conn).pull,
		remoting.QueryConsumerOffset: (*conn).queryOffset,
		remoting.GetMinOffset:        (*conn).queueBound,
		remoting.GetMaxOffset:        (*conn).queueBound,
		remoting.Heartbeat:           (*conn).heartbeat,
		remoting.UnregisterClient:    (*conn).unregister,
		remoting.GetConsumerList:     (*conn).consumerList,
		remoting.GetQueue:            (*conn).getQueue,
		remoting.GetRoute:            (*conn).route,
		remoting.Forward:             (*conn).acceptForward,

		remoting.QueryMessage:    func(c *conn, req *remoting.Command) error { return c.find(req, &keyQuery) },
		remoting.ViewMessageByID: func(c *conn, req *remoting.Command) error { return c.find(req, &idQuery) },
		remoting.UpdateConsumerOffset: func(c *conn, req *remoting.Command) error {
			c.commits.note(req.Get("consumerGroup"))
			return c.updateOffset(req)
		},
		remoting.GetClusterInfo: func(c *conn, req *remoting.Command) error {
			c.reply(callerOf(req), c.b.clusterInfo())
			return nil
		},
		remoting.GetTopicList: func(c *conn, req *remoting.Command) error {
			c.lane.add(c.newJob(&topicListJob, req))
			return nil
		},
		remoting.GetStatus: func(c *conn, req *remoting.Command) error {
			c.reply(callerOf(req), c.b.status())
			return nil
		},
	})
}

func (c *conn) sendIfPermitted(req *remoting.Command) error {
	if err := c.b.permits(permWrite); err != nil {
		return err
	}
	return c.send(req)
}
