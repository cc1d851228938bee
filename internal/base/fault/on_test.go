//go:build faults

package fault

import (
	"testing"
	"time"
)

func TestNowMovesTheWallClockAlone(t *testing.T) {
	panel.Clock.Store(int64(-time.Hour))
	moved := Now()
	wall, monotonic := time.Since(moved.Round(0)), time.Since(moved)
	if wall.Round(time.Hour) != time.Hour || monotonic.Round(time.Hour) != 0 {
		t.Errorf("the wall clock is %v behind, and the monotonic one %v", wall, monotonic)
	}
}
