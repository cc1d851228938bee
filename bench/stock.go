package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"dlnode/internal/tool/client"
	"dlnode/internal/tool/load"
	"dlnode/test/java"
)

//go:embed Producer.java
var producerSource string

const aliasSuffix = "-failover"

// A stockClient loads l, on the queues whose broker name does not end in avoid.
type stockClient func(s *site, ctx context.Context, l *ledger, avoid string) (outcome, error)

// stock measures the headline through a stock client, which finds the brokers by their routes.
func stock(send stockClient, alias bool) func(context.Context, *site) (figures, error) {
	avoid := aliasSuffix
	if alias {
		avoid = "/" // which no name has
	}
	return func(ctx context.Context, s *site) (figures, error) {
		l, err := s.newTopic(ctx, bodySize, queues)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, s.warmTime+s.runTime+5*patience)
		defer cancel()
		names := client.New(s.nameServer.addr)
		defer names.Close()
		if err := retry(ctx, func() error {
			_, err := names.Queues(ctx, l.topic)
			return err
		}); err != nil {
			return nil, err
		}
		f, err := s.measure(ctx, l, func() (outcome, error) { return send(s, ctx, l, avoid) })
		delete(f, serverCPU) // these would include the client's warm-up
		delete(f, generatorCPU)
		return f, err
	}
}

func (s *site) sendWithJava(ctx context.Context, l *ledger, avoid string) (o outcome, err error) {
	cmd, err := java.Program(ctx,
		java.Options{Version: java.V4, Dir: filepath.Join(s.dir, "client"), NameServer: s.nameServer.addr, Flags: []string{"-Xms1g", "-Xmx1g", "-XX:+UseG1GC"}},
		"Producer", producerSource,
		l.topic, avoid, fmt.Sprint(l.size), fmt.Sprint(s.inFlight), fmt.Sprint(s.warmTime.Milliseconds()), fmt.Sprint(s.runTime.Milliseconds()))
	if err != nil {
		return o, err
	}
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return o, fmt.Errorf("the Java producer: %w", err)
	}
	for line := range strings.Lines(string(out)) {
		var n int64
		if _, err := fmt.Sscanf(line, "unacked %d", &n); err == nil {
			l.doubt(n, 1)
			o.Failed, o.refusal = o.Failed+1, "an exception in the Java client"
		} else if _, err := fmt.Sscanf(line, "done %d %d %d", &n, &o.Acked, &o.Elapsed); err == nil {
			l.issued.Store(n)
			return o, nil
		}
	}
	return o, fmt.Errorf("the Java producer printed no result: %q", out)
}

// A selector takes turns over the queues whose broker name does not end in avoid.
type selector struct {
	avoid string
	turn  atomic.Int64
}

func (s *selector) Select(_ *primitive.Message, queues []*primitive.MessageQueue, _ string) *primitive.MessageQueue {
	for range queues {
		if q := queues[s.turn.Add(1)%int64(len(queues))]; !strings.HasSuffix(q.BrokerName, s.avoid) {
			return q
		}
	}
	return queues[slices.IndexFunc(queues, func(q *primitive.MessageQueue) bool { return !strings.HasSuffix(q.BrokerName, s.avoid) })]
}

func (s *site) sendWithGo(ctx context.Context, l *ledger, avoid string) (o outcome, err error) {
	rlog.SetLogLevel("fatal")
	p, err := producer.NewDefaultProducer(
		producer.WithNsResolver(primitive.NewPassthroughResolver([]string{s.nameServer.addr})),
		producer.WithInstanceName(filepath.Base(s.dir)+l.topic), producer.WithGroupName("bench"),
		producer.WithQueueSelector(&selector{avoid: avoid}), producer.WithRetry(0), producer.WithSendMsgTimeout(patience))
	if err != nil {
		return o, err
	}
	if err := p.Start(); err != nil {
		return o, err
	}
	defer func() { err = errors.Join(err, p.Shutdown()) }()
	template := randomBytes(l.size)
	for _, phase := range []load.Options{
		{InFlight: 1, Duration: patience, Count: 1}, // the client shows a new route's queues to other goroutines before its addresses
		{InFlight: s.inFlight, Duration: s.warmTime / warmSlices, Count: s.standard(l).count},
		{InFlight: s.inFlight, Duration: s.runTime, Count: s.standard(l).count},
	} {
		o.Result, err = load.Run(ctx, phase, func(int, int64) error {
			body := slices.Clone(template)
			stamp(body, l.issue(1))
			result, err := p.SendSync(ctx, primitive.NewMessage(l.topic, body))
			if err == nil && result.Status != primitive.SendOK {
				err = fmt.Errorf("the Go client's send has the status %d", result.Status)
			}
			return err
		})
		if err != nil {
			break
		}
	}
	return o, err
}
