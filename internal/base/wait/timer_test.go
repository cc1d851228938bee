package wait_test

import (
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/internal/base/wait"
)

func TestATimerRingsForItsLatestSettingAndNeverEarly(t *testing.T) {
	rang := make(chan time.Time, 1)
	timer, err := wait.NewTimer(func() { rang <- time.Now() })
	testutil.Must(t, err)
	defer timer.Close()
	for _, d := range []time.Duration{0, -time.Second, 300 * time.Microsecond, 5 * time.Millisecond} {
		timer.Set(time.Hour)
		timer.Stop()
		timer.Set(time.Hour)
		set := time.Now()
		timer.Set(d)
		select {
		case at := <-rang:
			if at.Sub(set) < d {
				t.Errorf("set to %v, it rang after %v", d, at.Sub(set))
			}
		case <-time.After(testutil.Patience):
			t.Fatalf("set to %v, it did not ring", d)
		}
	}
}

// BenchmarkShortWait shows how long a wait of 0.3 ms takes in an idle process.
func BenchmarkShortWait(b *testing.B) {
	const short = 300 * time.Microsecond
	rang := make(chan struct{}, 1)
	b.Run("Timer", func(b *testing.B) {
		timer, err := wait.NewTimer(func() { wait.Wake(rang) })
		testutil.Must(b, err)
		defer timer.Close()
		for b.Loop() {
			timer.Set(short)
			<-rang
		}
	})
	b.Run("Sleep", func(b *testing.B) {
		for b.Loop() {
			time.Sleep(short)
		}
	})
}
