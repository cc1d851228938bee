package main

import (
	"context"
	"errors"
	"math"
	"net"
	"os"
	"path/filepath"
	"time"

	"dlnode/internal/load"
	"dlnode/internal/remoting"
)

// limits measures what bounds every system here: the disk, and the generator.
func (c *comparison) limits(ctx context.Context) error {
	limit := c.runTime / 4
	for _, write := range []struct {
		name string
		size int
	}{{"4 KiB and fsync", 4 << 10}, {"1 MiB and fsync", 1 << 20}} {
		f, err := c.writeAndSync(ctx, write.size, limit)
		if err := c.note(ctx, key{"limits", write.name, "disk"}, f, err); err != nil {
			return err
		}
	}
	f, err := c.againstNothing(ctx, limit)
	return c.note(ctx, key{"limits", "a server that only answers", "generator"}, f, err)
}

func (c *comparison) writeAndSync(ctx context.Context, size int, limit time.Duration) (figures, error) {
	file, err := os.Create(filepath.Join(c.scratch, "sequential"))
	if err != nil {
		return nil, err
	}
	block := randomBytes(size)
	r, err := load.Run(ctx, load.Options{InFlight: 1, Duration: limit, Count: c.diskGB * 1e9 / int64(size)}, func(int, int64) error {
		if _, err := file.Write(block); err != nil {
			return err
		}
		return file.Sync()
	})
	f := figures{throughput: r.Rate() * float64(size) / 1e6, ackP50: milliseconds(r.P50), ackP99: milliseconds(r.P99), seconds: r.Elapsed.Seconds()}
	return f, errors.Join(err, file.Close(), os.Remove(file.Name()))
}

func (c *comparison) againstNothing(ctx context.Context, limit time.Duration) (figures, error) {
	worker, stop, err := startWorker(ctx)
	if err != nil {
		return nil, err
	}
	defer stop()
	var addr string
	if err := worker.Call("Worker.Answer", true, &addr); err != nil {
		return nil, err
	}
	f, l := figures{}, &ledger{topic: topic, queues: queues, size: bodySize}
	watching := (&site{members: []member{{}}}).watch()
	o, err := generate(ctx, []string{addr}, l, shape{batch: 1, inFlight: c.inFlight, conns: 1, limit: limit, count: math.MaxInt64})
	err = errors.Join(err, watching.stop(f, o.Acked))
	f = figures{generatorCPU: f[generatorCPU]}
	f.addLoad(o)
	return f, err
}

// Answer acks every request of one connection to addr, and stores nothing.
func (w *Worker) Answer(_ bool, addr *string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	*addr = listener.Addr().String()
	go answer(listener, func(*remoting.Command) int32 { return remoting.Success })
	return nil
}

// answer serves one connection. A failure shows at its other end.
func answer(listener net.Listener, code func(*remoting.Command) int32) {
	conn, err := listener.Accept()
	_ = listener.Close()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	in, out := remoting.NewReader(conn, remoting.MaxFrameSize), remoting.NewWriter(conn, func(error) {})
	defer out.Close()
	resp := remoting.Command{Flag: remoting.FlagResponse}
	resp.Add("msgId", "7F00000100002A9F0000000000000000")
	resp.Add("queueId", "0")
	resp.Add("queueOffset", "1000000")
	for {
		req, err := in.Next()
		if err != nil {
			return
		}
		if resp.Code, resp.Opaque = code(req), req.Opaque; out.Write(&resp) != nil {
			return
		}
	}
}
