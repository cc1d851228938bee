package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"dlnode/internal/base/ports"
)

const natsModule = "github.com/nats-io/nats-server/v2"

// streams is NATS JetStream through its own client. A topic is a stream of three
// replicas in files, and a queue is one of its subjects.
type streams struct{ *site }

func (s *site) startNATS(ctx context.Context) error {
	reserved := new(ports.Set)
	s.protocol, s.closers = streams{s}, append(s.closers, reserved.Close)
	var routes []string
	for range s.nodes {
		addr, err := reserved.Reserve()
		route, routeErr := reserved.Reserve()
		if err := errors.Join(err, routeErr); err != nil {
			return err
		}
		s.members, routes = append(s.members, member{addr: addr}), append(routes, route)
	}
	binary := filepath.Join(s.scratch, "nats-server")
	version, err := exec.CommandContext(ctx, binary, "--version").Output()
	if err != nil {
		return err
	}
	storage := "max_file_store: 1TB"
	if s.fsync {
		storage += ", sync_interval: always"
	}
	s.settings = []string{strings.TrimSpace(string(version)), "nats.go " + natsgo.Version, storage, "3 replicas in files", "PublishAsync to the stream's leader, without message ids"}
	for i := range s.members {
		base := filepath.Join(s.dir, strconv.Itoa(i))
		conf := fmt.Sprintf("server_name: \"%d\"\nlisten: %q\nlog_file: %q\njetstream {store_dir: %q, %s}\ncluster {name: bench, listen: %q, routes: [\"nats://%s\"]}\n",
			i, s.members[i].addr, base+".log", base, storage, routes[i], strings.Join(routes, `", "nats://`))
		if err := os.WriteFile(base+".conf", []byte(conf), 0o600); err != nil {
			return err
		}
		cmd := exec.Command(binary, "-c", base+".conf")
		cmd.Stderr, cmd.SysProcAttr = os.Stderr, endsWithParent()
		if err := cmd.Start(); err != nil {
			return err
		}
		s.members[i].pid = cmd.Process.Pid
		s.closers = append(s.closers, func() error {
			err := cmd.Process.Kill()
			_ = cmd.Wait() // it was killed
			return err
		})
	}
	return nil
}

// with gives f a connection to the leader.
func (s streams) with(f func(jetstream.JetStream) error, options ...jetstream.JetStreamOpt) error {
	conn, err := natsgo.Connect("nats://"+s.leaderAddr(), natsgo.NoReconnect())
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn, options...)
	if err != nil {
		return err
	}
	return f(js)
}

func (s streams) create(ctx context.Context, l *ledger) error {
	return retry(ctx, func() error {
		return s.with(func(js jetstream.JetStream) error {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // a cluster that is forming does not answer
			defer cancel()
			_, err := js.CreateStream(ctx, jetstream.StreamConfig{
				Name: l.topic, Subjects: []string{l.topic + ".*"}, Storage: jetstream.FileStorage, Replicas: s.nodes,
			})
			if err != nil {
				return err
			}
			_, err = s.level(ctx, js, l)
			return err
		})
	})
}

// level requires all replicas to be up to date, and notes which one leads.
func (s streams) level(ctx context.Context, js jetstream.JetStream, l *ledger) (jetstream.Stream, error) {
	stream, err := js.Stream(ctx, l.topic)
	if err != nil {
		return nil, err
	}
	c := stream.CachedInfo().Cluster
	if c == nil || c.Leader == "" || len(c.Replicas) != s.nodes-1 ||
		slices.ContainsFunc(c.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current || p.Lag > 0 }) {
		return nil, fmt.Errorf("the replicas of %s are not level", l.topic)
	}
	s.leader, err = strconv.Atoi(c.Leader)
	return stream, err
}

// send keeps a ring of publications in flight. A stream acks in order, so one
// goroutine that waits for the oldest loses no time.
func (s streams) send(ctx context.Context, l *ledger, sh shape) (o outcome, err error) {
	type publication struct {
		body   []byte
		since  time.Duration
		future jetstream.PubAckFuture
	}
	ring := make([]publication, sh.inFlight)
	for i := range ring {
		ring[i].body = randomBytes(l.size)
	}
	subjects := make([]string, l.queues)
	for i := range subjects {
		subjects[i] = fmt.Sprint(l.topic, ".", i)
	}
	ctx, cancel := context.WithTimeout(ctx, sh.limit+patience)
	defer cancel()
	err = s.with(func(js jetstream.JetStream) (err error) {
		m, begin, last := &meter{half: sh.limit / 2}, time.Now(), l.issued.Load()+sh.count
		for i, idle := 0, 0; idle < len(ring); i++ {
			p := &ring[i%len(ring)]
			if p.future != nil {
				select {
				case <-ctx.Done():
					return context.Cause(ctx)
				case err := <-p.future.Err():
					if l.doubt(idOf(p.body), 1); !m.refuse(1, err.Error()) {
						return err
					}
				case <-p.future.Ok():
					now := time.Since(begin)
					m.ack(1, now)
					m.latencies.Add(now - p.since)
				}
			}
			if p.future, p.since = nil, time.Since(begin); p.since >= sh.limit || l.issued.Load() >= last {
				idle++
				continue
			}
			id := l.issue(1)
			stamp(p.body, id)
			if p.future, err = js.PublishAsync(subjects[id%int64(l.queues)], p.body); err != nil {
				return err
			}
		}
		o = m.outcome(time.Since(begin))
		return nil
	}, jetstream.WithPublishAsyncMaxPending(2*sh.inFlight+1))
	return o, err
}

func (s streams) readBack(ctx context.Context, l *ledger) error {
	ctx, cancel := context.WithTimeout(ctx, 5*patience)
	defer cancel()
	return s.with(func(js jetstream.JetStream) error {
		var stream jetstream.Stream
		if err := retry(ctx, func() (err error) {
			stream, err = s.level(ctx, js, l)
			return err
		}); err != nil {
			return err
		}
		consumer, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
		if err != nil {
			return err
		}
		messages, err := consumer.Messages(jetstream.PullMaxBytes(4 << 20))
		if err != nil {
			return err
		}
		defer messages.Stop()
		defer context.AfterFunc(ctx, messages.Stop)()
		a := l.audit()
		for range stream.CachedInfo().State.Msgs {
			m, err := messages.Next()
			if err != nil {
				return fmt.Errorf("read %s: %w", l.topic, err)
			}
			if err := a.see(m.Data()); err != nil {
				return err
			}
		}
		return a.complete()
	})
}
