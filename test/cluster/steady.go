package cluster

import (
	"fmt"

	"dlnode/internal/base/testutil"
)

// Steady is the setting for a group that is to hold no election unless its leader dies or hands over.
var Steady = fmt.Sprint("dLegerElectionTimeout=", testutil.Steady.Milliseconds())
