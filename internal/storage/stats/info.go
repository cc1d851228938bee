package stats

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/wait"
)

// sample is the totals at one moment.
type sample struct {
	at     time.Time
	totals [totalKinds]int64
}

// history keeps the totals of the last ten minutes, and of the last two midnights.
type history struct {
	mu               sync.Mutex
	recent           []sample
	yesterday, today sample
}

const historySpan = 10 * time.Minute

func (st *Recorder) sample(now time.Time) sample {
	s := sample{at: now}
	for kind := range s.totals {
		s.totals[kind] = st.totals[kind].Load()
	}
	return s
}

func (h *history) add(s sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if n := len(h.recent); n > 0 && h.recent[n-1].at.YearDay() != s.at.YearDay() {
		h.yesterday, h.today = h.today, s
	}
	for len(h.recent) > 0 && s.at.Sub(h.recent[0].at) > historySpan {
		h.recent = h.recent[1:]
	}
	h.recent = append(h.recent, s)
}

// rates gives, as RocketMQ does, the sum of some totals per second over 10, 60 and 600 s.
func (h *history) rates(now sample, kinds ...total) string {
	var words []string
	for _, span := range []time.Duration{10 * time.Second, time.Minute, historySpan} {
		rate := 0.0
		for _, then := range h.recent {
			if age := now.at.Sub(then.at); age <= span && age > 0 {
				for _, kind := range kinds {
					rate += float64(now.totals[kind]-then.totals[kind]) / age.Seconds()
				}
				break
			}
		}
		words = append(words, strconv.FormatFloat(rate, 'f', 2, 64))
	}
	return strings.Join(words, " ")
}

// Run samples the totals every second, until ctx ends.
func (st *Recorder) Run(ctx context.Context) {
	wait.Every(ctx, time.Second, func() { st.history.add(st.sample(time.Now())) })
}

// Info is statistics under the keys, and in the formats, of RocketMQ's getRuntimeInfo.
type Info map[string]string

// Info describes the puts and gets.
func (st *Recorder) Info() Info {
	now := st.sample(time.Now())
	up := now.at.Sub(st.opened)
	info := Info{
		"runtime": fmt.Sprintf("[ %d days, %d hours, %d minutes, %d seconds ]",
			up/(24*time.Hour), up/time.Hour%24, up/time.Minute%60, up/time.Second%60),
		"putMessageAverageSize": strconv.FormatFloat(float64(st.bytesPut.Load())/float64(max(now.totals[messagesPut], 1)), 'f', 2, 64),
	}
	info.SetNumbers(map[string]int64{
		"bootTimestamp":        st.opened.UnixMilli(),
		"putMessageTimesTotal": now.totals[messagesPut], "putMessageFailedTimes": st.putsFailed.Load(), "putMessageSizeTotal": st.bytesPut.Load(),
		"putMessageEntireTimeMax": st.slowestPut.Load(), "getMessageEntireTimeMax": st.slowestGet.Load(),
	})
	st.describePutTimes(info)
	h := &st.history
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, kinds := range map[string][]total{
		"putTps": {messagesPut}, "getFoundTps": {getsFound}, "getMissTps": {getsMissed}, "getTotalTps": {getsFound, getsMissed},
		"getTransferedTps": {messagesGot}, "getTransferredTps": {messagesGot}, // 4.9's key, and 5.x's
	} {
		info[key] = h.rates(now, kinds...)
	}
	for when, then := range map[string]sample{"YesterdayMorning": h.yesterday, "TodayMorning": h.today, "TodayNow": now} {
		info.SetNumbers(map[string]int64{"msgPutTotal" + when: then.totals[messagesPut], "msgGetTotal" + when: then.totals[messagesGot]})
	}
	return info
}

// SetNumbers adds whole numbers.
func (info Info) SetNumbers(numbers map[string]int64) {
	for key, n := range numbers {
		info[key] = strconv.FormatInt(n, 10)
	}
}

// SetDisks adds the use of the root's volume, and of the volume of each of the log's directories.
func (info Info) SetDisks(root disk.Usage, logDirs []string, log []disk.Usage) {
	ratio := func(r float64) string { return strconv.FormatFloat(r, 'f', 4, 64) }
	best := math.Inf(1)
	for i, dir := range logDirs {
		best, info["commitLogDiskRatio_"+dir] = min(best, log[i].Ratio()), ratio(log[i].Ratio())
	}
	var total, free int64
	for i, volume := range log {
		if !slices.Contains(log[:i], volume) { // directories on one volume have equal figures
			total, free = total+volume.Used+volume.Available, free+volume.Available
		}
	}
	info["commitLogDirCapacity"] = fmt.Sprintf("Total : %s, Free : %s.", BinarySize(total), BinarySize(free))
	info["commitLogDiskRatio"], info["consumeQueueDiskRatio"] = ratio(best), ratio(root.Ratio())
}

// BinarySize is a size as RocketMQ's tools parse it.
func BinarySize(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	power := (bits.Len64(uint64(n)) - 1) / 10
	return fmt.Sprintf("%.1f %ciB", float64(n)/float64(int64(1)<<(10*power)), "KMGTPE"[power-1])
}

// latencyBounds are the upper ends, in milliseconds, of RocketMQ's buckets for the time of a put. One more is open.
var latencyBounds = [...]int64{1, 10, 50, 100, 200, 500, 1000, 2000, 3000, 4000, 5000, 10000}

var latencyLabels = [len(latencyBounds) + 1]string{
	"<=0ms", "0~10ms", "10~50ms", "50~100ms", "100~200ms", "200~500ms", "500ms~1s", "1~2s", "2~3s", "3~4s", "4~5s", "5~10s", "10s~",
}

// describePutTimes adds the buckets, and percentiles interpolated within them.
func (st *Recorder) describePutTimes(info Info) {
	var counts [len(latencyLabels)]float64
	var words []string
	all, times := 0.0, st.putTimes.Read()
	for i, label := range latencyLabels {
		n := times.Total() - int64(all)
		if i < len(latencyBounds) {
			n = times.UpTo(time.Duration(latencyBounds[i])*time.Millisecond) - int64(all)
		}
		counts[i], all, words = float64(n), all+float64(n), append(words, fmt.Sprintf("[%s]:%d", label, n))
	}
	info["putMessageDistributeTime"] = strings.Join(words, " ")
	slowest := float64(st.slowestPut.Load())
	for key, share := range map[string]float64{"putLatency99": 0.99, "putLatency999": 0.999} {
		rank, low, value := share*all, 0.0, slowest
		for i, high := range latencyBounds {
			if rank <= counts[i] {
				value = min(slowest, low+(float64(high)-low)*rank/max(counts[i], 1))
				break
			}
			rank, low = rank-counts[i], float64(high)
		}
		info[key] = strconv.FormatFloat(value, 'f', 2, 64)
	}
}
