package broker

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"dlnode/internal/base/wait"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// roomPause is the wait before a reply is offered again to a requester that is behind in reading.
const roomPause = 20 * time.Millisecond

// replyJob takes a reply to the producer that waits for it, and then stores it.
// The answer says how the first went: nobody reads replies from the store.
var replyJob = jobKind{write: true, awaitsClient: true, lead: func(j *job) func() {
	j.c.lane.wg.Go(func() { j.settle(j.leadReply()) })
	return nil
}}

func (c *conn) sendReply(req *remoting.Command) error {
	if err := c.b.permits(permWrite); err != nil {
		return err
	}
	j := c.newJob(&replyJob, req)
	asSend := j.req
	if asSend.Code = remoting.SendMessageV2; req.Code == remoting.SendReply {
		asSend.Code = remoting.SendMessage
	}
	s := &j.send
	if err := s.parse(&asSend, &c.b.opts); err != nil {
		return err
	}
	switch m := &s.msg; {
	case s.batch != nil:
		return illegal("a reply cannot be a batch")
	case s.deferral.half || s.deferral.delayed || s.deferral.timed():
		return illegal("a reply cannot be delayed, or part of a transaction")
	case m.Properties.Get("REPLY_TO_CLIENT") == "":
		return errors.New("a reply needs the property REPLY_TO_CLIENT")
	}
	s.msg.BornHost = c.bornHost
	j.cost += len(s.text)
	if !c.lane.hasRoomAside(j.cost) {
		return refuse(remoting.SystemBusy, "too many replies are under way on this connection")
	}
	c.lane.add(j)
	return nil
}

func (j *job) leadReply() (*remoting.Command, error) {
	b, s := j.c.b, &j.send
	if b.onSlave() {
		return nil, store.ErrNotLeader
	}
	requester, err := j.findRequester()
	if err != nil {
		if b.store.ConfirmLeader(b.ctx) != nil {
			return nil, store.ErrNotLeader
		}
		if requester, err = j.findRequester(); err != nil {
			return nil, err
		}
	}
	if err := j.pushReply(requester); err != nil {
		return nil, refuse(remoting.SystemError, "reply to producer %q: %v", requester.clientID, err)
	}
	if !b.opts.DropReplies {
		receipt, err := b.store.Put(b.ctx, &s.msg)
		if _, stored := storedCode(err); stored && !receipt.StoreTime.IsZero() {
			return j.sendResponse([]store.Receipt{receipt}, nil)
		}
		b.log.Warn("a reply was delivered, but not stored", "error", err)
	}
	resp := new(remoting.Command)
	resp.Add("msgId", "0")
	resp.AddInt("queueId", int64(s.msg.QueueID))
	resp.AddInt("queueOffset", 0)
	resp.Add("MSG_REGION", b.opts.Topics.Region)
	resp.Add("TRACE_ON", strconv.FormatBool(!b.opts.Topics.NoTrace))
	return resp, nil
}

func (j *job) findRequester() (online, error) {
	b, s := j.c.b, &j.send
	t, err := b.topic(s.msg.Topic)
	if err == nil {
		err = s.place(t)
	}
	if err != nil {
		return online{}, err
	}
	id := s.msg.Properties.Get("REPLY_TO_CLIENT")
	// An account that can send nothing has made no request. Between two that can, nothing says which did.
	clients := slices.DeleteFunc(b.groups.clients(&b.groups.producerIDs, id), func(o online) bool { return !o.conn.memberSends() })
	if len(clients) == 0 {
		return online{}, refuse(remoting.SystemError, "reply to producer %.255q: it is not connected", id)
	}
	if len(clients) > 1 {
		b.complain("two accounts use one client id, so neither gets its replies", "client", clients[0].conn.bornHost, "other", clients[1].conn.bornHost)
		return online{}, refuse(remoting.SystemError, "reply to producer %.255q: two accounts use that client id", id)
	}
	return clients[0], nil
}

func (j *job) pushReply(to online) error {
	b, s, now := j.c.b, &j.send, time.Now().UnixMilli()
	m := &s.msg
	group := j.req.Get(shortNames.producerGroup)
	if j.req.Code == remoting.SendReply {
		group = j.req.Get(longNames.producerGroup)
	}
	req := remoting.Command{Code: remoting.PushReply, Encoding: to.encoding, Body: m.Body}
	req.Add("producerGroup", group)
	req.Add("topic", m.Topic)
	req.Add("defaultTopic", templateTopic)
	req.AddInt("defaultTopicQueueNums", int64(s.templateQueues))
	req.AddInt("queueId", int64(m.QueueID))
	req.AddInt("sysFlag", int64(m.SysFlag))
	req.AddInt("bornTimestamp", m.BornTime.UnixMilli())
	req.AddInt("flag", int64(m.Flag))
	req.Add("properties", string(m.Properties.With("PUSH_REPLY_TIME", strconv.FormatInt(now, 10))))
	req.AddInt("reconsumeTimes", int64(m.ReconsumeTimes))
	req.Add("unitMode", "false")
	req.Add("bornHost", m.BornHost.String())
	req.Add("storeHost", b.opts.Advertise)
	req.AddInt("storeTimestamp", now)
	done := make(chan error, 1)
	for deadline := time.Now().Add(callLimit); ; {
		to.conn.call(&req, time.Until(deadline), func(resp *remoting.Command, err error) {
			if err == nil && resp.Code != remoting.Success {
				if err = fmt.Errorf("it answered %d: %.200s", resp.Code, resp.Remark); resp.Get(retryField) != "" {
					err = errClientBusy // as its follower says
				}
			}
			done <- err
		})
		if err := <-done; !errors.Is(err, errClientBusy) || time.Until(deadline) < 2*roomPause || !wait.Sleep(b.serving, roomPause) {
			return err
		}
	}
}
