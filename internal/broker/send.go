package broker

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
	"dlnode/internal/broker/dedup"
	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

const (
	nameEnd, valueEnd = record.NameEnd, record.ValueEnd

	// innerBatchMask has the sysFlag bits of RocketMQ 5's batches within one record.
	innerBatchMask = 0xC0
	// batchEntryCost is the memory that an entry takes beside its bytes: its
	// Message, its Receipt and its id.
	batchEntryCost = 384
	// busyPause is the wait before offering a message to a full store again.
	busyPause = time.Millisecond
	// busyLimit is how long that goes on. Clients give a send 3 s.
	busyLimit = 2 * time.Second
)

// sendNames are the names of a send's fields, which differ by request code.
type sendNames struct {
	producerGroup, topic, template, templateQueues, queueID, sysFlag, bornTime, flag, properties, reconsumeTimes, batch string
}

var (
	longNames = sendNames{
		"producerGroup", "topic", "defaultTopic", "defaultTopicQueueNums", "queueId", "sysFlag",
		"bornTimestamp", "flag", "properties", "reconsumeTimes", "batch",
	}
	shortNames = sendNames{"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "m"}
)

// send is a parsed send. It points into its job's request, and into text.
type send struct {
	msg            store.Message   // for a batch, what its messages share
	batch          []store.Message // nil for one message
	template       string          // the topic to create a missing one from
	templateQueues int32
	deferral       deferral
	text           []byte      // the properties as they are stored, then the message ids
	uniqueKey      string      // of the first message
	resent         bool        // it was read from a broker, as by mqadmin's queryMsgById -s
	print          dedup.Print // while it has a pending copy in the table of repeats
}

var sendJob = jobKind{write: true, compact: true, lead: func(j *job) func() { return j.unlessRepeat((*job).leadSend) }}

// send refuses here, on any node, all that it can without knowing the topic.
func (c *conn) send(req *remoting.Command) error {
	j := c.newJob(&sendJob, req)
	if err := j.send.parse(&j.req, &c.b.opts); err != nil {
		return err
	}
	if err := j.send.checkRoom(c.b.store.SegmentSize()); err != nil {
		return err
	}
	if strings.HasPrefix(j.send.msg.Topic, retryPrefix) {
		if err := j.asRetry(); err != nil {
			return err
		}
	}
	j.send.msg.BornHost = c.bornHost
	c.b.attribute(&j.send.msg, &j.req)
	j.cost += len(j.send.text) + batchEntryCost*len(j.send.batch)
	c.lane.add(j)
	return nil
}

func illegal(format string, args ...any) error {
	return refuse(remoting.MessageIllegal, format, args...)
}

func (s *send) parse(req *remoting.Command, opts *Options) error {
	names := &shortNames
	if req.Code == remoting.SendMessage {
		names = &longNames
	}
	f := fields{req: req}
	*s = send{
		msg: store.Message{
			Topic:          f.topic(names.topic),
			QueueID:        f.int32(names.queueID),
			SysFlag:        f.int32Or(names.sysFlag, 0),
			Flag:           f.int32Or(names.flag, 0),
			ReconsumeTimes: f.int32Or(names.reconsumeTimes, 0),
			BornTime:       time.UnixMilli(f.int64Or(names.bornTime, 0)),
			Body:           req.Body,
		},
		template:       req.Get(names.template),
		templateQueues: f.int32Or(names.templateQueues, 4),
		text:           s.text[:0],
	}
	switch m := &s.msg; {
	case f.err != nil:
		return f.err
	case reserved(m.Topic):
		return refuse(remoting.NoPermission, "topic %s is reserved for the broker", m.Topic)
	case m.SysFlag&innerBatchMask != 0:
		return illegal("inner batches are not supported")
	case len(m.Body) > opts.MaxMessageSize:
		return illegal("body too large: %d bytes: maxMessageSize is %d", len(m.Body), opts.MaxMessageSize)
	}
	batch := req.Get(names.batch)
	isBatch := req.Code == remoting.SendBatch || batch == "true" || batch == "1" // as the C++ client writes it
	if err := s.addProperties(req.Get(names.properties), isBatch, isBatch); err != nil {
		return err
	}
	if isBatch {
		return s.parseBatch(opts)
	}
	s.msg.Properties = s.endProperties(0, opts)
	// A committed message keeps TRAN_MSG. Sent on by another group's producer, it begins no
	// transaction: that producer's client would have put its own group in PGROUP.
	if s.deferral.half && s.resent && s.msg.Properties.Get(deferred.Group) != req.Get(names.producerGroup) {
		s.deferral.half, s.msg.Properties = false, s.msg.Properties.Without("TRAN_MSG")
		s.msg.SysFlag &^= record.TransactionMask
	}
	return s.deferral.apply(&s.msg, opts)
}

// addProperties appends to s.text the properties that are to be stored, and
// refuses those that ask for a feature which the broker lacks. With ofBatch they
// are the header's, and not one message's.
func (s *send) addProperties(properties string, inBatch, ofBatch bool) error {
	if len(properties) > record.MaxProperties {
		return errProperties(len(properties))
	}
	for name, value := range record.Properties(properties) {
		switch name {
		case "CLUSTER": // the broker's to name
			s.resent = true
			continue
		case "MSG_REGION", "TRACE_ON", deferred.Repeats: // likewise
			continue
		case "INNER_MULTI_DISPATCH":
			return illegal("light message queues (INNER_MULTI_DISPATCH) are not supported")
		case "UNIQ_KEY":
			if ofBatch { // it identifies none of the batch's messages
				continue
			}
			if s.batch == nil {
				s.uniqueKey = value
			}
		case "DELAY":
			level, err := strconv.ParseInt(value, 10, 32)
			if err != nil {
				return illegal("DELAY is %.40q: want a level's number", value)
			}
			if s.deferral.delayed = level > 0; level > 0 && inBatch {
				return illegal("a batch cannot be delayed")
			}
		default:
			if err := s.deferral.note(name, value); err != nil {
				return err
			}
		}
		s.text = append(append(append(append(s.text, name...), nameEnd...), value...), valueEnd...)
	}
	return nil
}

// endProperties completes the properties that begin at s.text[start].
func (s *send) endProperties(start int, opts *Options) store.Properties {
	s.text = append(append(s.text, "CLUSTER"+nameEnd...), opts.ClusterName...)
	s.text = append(append(s.text, valueEnd+"MSG_REGION"+nameEnd...), opts.Topics.Region...) // a 5.x consumer traces only a message that has a region
	if opts.Topics.NoTrace {
		s.text = append(s.text, valueEnd+"TRACE_ON"+nameEnd+"false"...)
	}
	properties := store.Properties(record.Text(s.text[start:]))
	if s.resent && strings.EqualFold(properties.Get("WAIT"), "false") { // a retry's, and not its sender's choice
		return properties.Without("WAIT")
	}
	return properties
}

// parseBatch splits the body. Each message gets the header's properties, which
// s.text holds, and then its own, which therefore win.
func (s *send) parseBatch(opts *Options) error {
	shared, stored, ofHeader := len(s.text), 0, s.deferral
	for rest := s.msg.Body; len(rest) > 0 || s.batch == nil; {
		entry, after, err := remoting.CutBatchEntry(rest)
		if err != nil {
			return illegal("batch message %d: %v", len(s.batch), err)
		}
		start := len(s.text)
		s.text = append(s.text, s.text[:shared]...)
		s.deferral = ofHeader
		if err := s.addProperties(entry.Properties, true, false); err != nil {
			return err
		}
		s.deferral.half = s.deferral.half && !s.resent // a committed message keeps TRAN_MSG
		if err := s.deferral.checkBatched(&s.msg); err != nil {
			return err
		}
		m := s.msg
		m.Flag, m.Body, m.Properties = entry.Flag, entry.Body, s.endProperties(start, opts)
		if stored += record.MinSize + len(m.Topic) + len(m.Properties) + len(m.Body); stored > opts.MaxMessageSize {
			return illegal("batch too large: its first %d messages take %d bytes as records: maxMessageSize is %d",
				len(s.batch)+1, stored, opts.MaxMessageSize)
		}
		s.batch, rest = append(s.batch, m), after
	}
	return nil
}

// place checks the send's queue against t, and picks one if it named none.
func (s *send) place(t topic) error {
	if s.msg.QueueID < 0 {
		s.msg.QueueID = rand.Int32N(t.WriteQueues)
	}
	for i := range s.batch {
		s.batch[i].QueueID, s.batch[i].BornHost = s.msg.QueueID, s.msg.BornHost
	}
	return t.checkQueue(s.msg.Topic, s.msg.QueueID)
}

func (j *job) leadSend() (blocking func()) {
	b := j.c.b
	if t, err := b.topic(j.send.msg.Topic); err != nil || j.send.place(t) != nil {
		return func() { j.settle(j.sendInDoubt()) }
	}
	first := j.offer()
	if first == nil {
		return nil
	}
	// The lane waits with it, and so in time does the connection's reader. A
	// queue that is merely full drains in time; a stuck disk does not.
	return func() {
		for busy, deadline := first, time.Now().Add(busyLimit); busy != nil; busy = j.offer() {
			if b.store.Busy() || time.Now().After(deadline) {
				j.giveUp(busy)
				return
			}
			if !wait.Sleep(b.ctx, busyPause) {
				j.giveUp(errStopping)
				return
			}
		}
	}
}

// offer hands the job to the store, unless that is too busy to take it.
func (j *job) offer() (busy error) {
	var err error
	if j.send.batch == nil {
		err = j.c.b.store.PutAsync(&j.send.msg, j.onStored)
	} else {
		err = j.c.b.store.PutBatchAsync(j.send.batch, j.storedAll)
	}
	if errors.Is(err, store.ErrBusy) {
		return err
	}
	if err != nil {
		j.settle(nil, err)
	}
	return nil
}

func (j *job) stored(r store.Receipt, err error) { j.storedAll([]store.Receipt{r}, err) }

// storedAll acknowledges no send whose queue was taken away between its check and its place in
// the log. The shrink may not have seen the message, and then no consumer could read it.
func (j *job) storedAll(receipts []store.Receipt, err error) {
	m := &j.send.msg
	if t, missing := j.c.b.topic(m.Topic); err == nil && missing == nil && m.QueueID >= t.queues() {
		receipts, err = nil, fmt.Errorf("%w: topic %s lost queue %d during the send", store.ErrUnknownOutcome, m.Topic, m.QueueID)
	}
	j.settle(j.sendResponse(receipts, err))
}

// storedCode returns the response code of a put that has a receipt.
func storedCode(err error) (code int32, stored bool) {
	switch {
	case err == nil:
		return remoting.Success, true
	case errors.Is(err, store.ErrFlushTimeout):
		return remoting.FlushDiskTimeout, true
	case errors.Is(err, store.ErrSlaveUnavailable):
		return remoting.SlaveNotAvailable, true
	case errors.Is(err, store.ErrSlaveTimeout):
		return remoting.FlushSlaveTimeout, true
	}
	return 0, false
}

func (j *job) sendResponse(receipts []store.Receipt, err error) (*remoting.Command, error) {
	j.noteOutcome(receipts, err)
	code, stored := storedCode(err)
	if !stored || len(receipts) == 0 || receipts[0].StoreTime.IsZero() { // the error may be an earlier step's
		return nil, err
	}
	s, resp := &j.send, &j.resp
	start := len(s.text)
	for i, r := range receipts {
		if i > 0 {
			s.text = append(s.text, ',')
		}
		s.text = r.AppendID(s.text)
	}
	resp.Reset()
	if resp.Code = code; err != nil {
		resp.Remark = err.Error()
	}
	resp.Add("msgId", record.Text(s.text[start:]))
	resp.AddInt("queueId", int64(s.msg.QueueID))
	resp.AddInt("queueOffset", receipts[0].QueueOffset)
	resp.Add("MSG_REGION", j.c.b.opts.Topics.Region)
	resp.Add("TRACE_ON", strconv.FormatBool(!j.c.b.opts.Topics.NoTrace))
	return resp, nil
}

// sendInDoubt handles a send whose topic or queue this replica does not know,
// and creates the topic if it may.
//
// The message goes first and the topic second, both before the answer. So a send
// that is refused, for whatever reason, creates no topic.
func (j *job) sendInDoubt() (*remoting.Command, error) {
	b, s := j.c.b, &j.send
	name := s.msg.Topic
	if b.store.ConfirmLeader(b.ctx) != nil {
		return nil, store.ErrNotLeader
	}
	defer b.topics.lock(name)()
	t, err := b.topic(name)
	create := hasCode(err, remoting.TopicNotExist)
	if create {
		t, err = b.inherit(s, err)
	}
	if err == nil {
		err = s.place(t)
	}
	if err == nil && create {
		err = b.makeWay(name)
	}
	if err != nil {
		return nil, err
	}
	receipts := make([]store.Receipt, 1)
	if s.batch == nil {
		receipts[0], err = b.store.Put(b.ctx, &s.msg)
	} else {
		receipts, err = b.store.PutBatch(b.ctx, s.batch)
	}
	outcome := err
	if _, stored := storedCode(outcome); !stored || !create {
		return j.sendResponse(receipts, outcome)
	}
	if err = b.storeTopic(name, t, true); errors.Is(err, store.ErrFlushTimeout) {
		outcome, err = cmp.Or(outcome, err), nil
	}
	// Another leader may have created it meanwhile. It does not show yet if it is not synced or confirmed.
	if created, missing := b.topic(name); err == nil && missing == nil {
		err = created.checkQueue(name, s.msg.QueueID)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: creating topic %s: %w", store.ErrUnknownOutcome, name, err)
	}
	b.log.Info("created a topic", "topic", name, "queues", t.WriteQueues)
	return j.sendResponse(receipts, outcome)
}

// inherit returns the topic that s may create, or else the error missing.
func (b *Broker) inherit(s *send, missing error) (topic, error) {
	template, err := b.topic(s.template)
	if err != nil || template.Perm&permInherit == 0 || template.Perm&permRead == 0 || b.opts.DisableAutoCreateTopic {
		return topic{}, missing
	}
	if s.templateQueues < 1 {
		return topic{}, refuse(remoting.SystemError, "defaultTopicQueueNums is %d: want 1 or more", s.templateQueues)
	}
	n := min(s.templateQueues, template.WriteQueues)
	return topic{ReadQueues: n, WriteQueues: n, Perm: template.Perm &^ permInherit}, nil
}
