package transport

import (
	"fmt"
	"testing"

	"github.com/hashicorp/raft"
)

// BenchmarkAppendEntries is a request and its reply over loopback, with no disk.
func BenchmarkAppendEntries(b *testing.B) {
	for _, size := range []int{1 << 10, 256 << 10} {
		b.Run(fmt.Sprintf("%dKiB", size>>10), func(b *testing.B) {
			leader, follower := openPair(b)
			go func() {
				for {
					select {
					case rpc := <-follower.Consumer():
						rpc.Respond(&raft.AppendEntriesResponse{Term: 2, Success: true}, nil)
					case <-follower.ctx.Done():
						return
					}
				}
			}()
			req := entries(2, 2)
			req.Entries[0].Data = make([]byte, size)
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				var resp raft.AppendEntriesResponse
				if err := leader.AppendEntries("b", "", req, &resp); err != nil || !resp.Success {
					b.Fatalf("%+v, %v", resp, err)
				}
			}
		})
	}
}
