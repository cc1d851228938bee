package store

import (
	"testing"

	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/storage/deferred"
	"dlnode/internal/storage/javastore/javatest"
)

// addUnconfirmedCommit has Java commit one of two halves, write no op, and so check both.
func addUnconfirmedCommit(j *javatest.Store) {
	properties := func(name string) Properties {
		return Properties("").With("UNIQ_KEY", name).With(deferred.Group, "p").With(deferred.RealTopic, "Ledger").With(deferred.RealQueue, "0")
	}
	half := j.Add(deferred.HalfTopic, "committed", string(properties("committed")))
	j.Add(deferred.HalfTopic, "open", string(properties("open")))
	pos := j.Add("Ledger", "committed", string(properties("committed")))
	copied := record.Record(record.Append(nil, &record.Fields{
		Topic: "Ledger", Body: record.Record(j.Log[pos:]).Body(), Properties: string(properties("committed")), SysFlag: record.Committed, PreparedPos: half,
	}))
	copied.Stamp(0, pos, j.Time)
	copy(j.Log[pos:], copied)
	for _, name := range []string{"committed", "open"} {
		j.Add(deferred.HalfTopic, name, string(properties(name).With(deferred.CheckTimes, "1")))
	}
}

func expectOnlyTheOpenOneChecked(t *testing.T, s *Store) {
	t.Helper()
	var asked []string
	testutil.Must(t, s.CheckTransactions(ctx, CheckPolicy{Max: 15}, func(half *Message) bool {
		asked = append(asked, half.Properties.Get("UNIQ_KEY"))
		return true
	}))
	if len(asked) != 1 || asked[0] != "open" {
		t.Errorf("the producer is asked about %q", asked)
	}
}

func TestJavasCommitWithoutAnOpSurvivesATakeOver(t *testing.T) {
	j, o := javatest.Sample(), classicOptions(t, ClassicOptions{})
	addUnconfirmedCommit(j)
	j.Write(t, o.Dir)
	expectOnlyTheOpenOneChecked(t, mustOpen(t, o))
}

func TestJavasCommitWithoutAnOpSurvivesAPromotion(t *testing.T) {
	j := &javatest.Store{Next: map[string]int64{}, Files: map[string]string{}}
	addUnconfirmedCommit(j)
	slave := mustOpen(t, classicOptions(t, ClassicOptions{Role: Slave}))
	testutil.Must(t, slave.SetMasterAddr(startJavaMaster(t, j.Log, 0).addr))
	testutil.Eventually(t, "the slave has every half", func() bool {
		_, end := slave.Offsets(deferred.HalfTopic, 0)
		return end == 4
	})
	testutil.Must(t, slave.Promote(AsyncMaster))
	expectOnlyTheOpenOneChecked(t, slave)
}
