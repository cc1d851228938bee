package cluster

import (
	"fmt"

	"dlnode/internal/testutil"
)

// Steady is the setting for a group that is to hold no election unless its leader dies or hands over.
var Steady = fmt.Sprint("dLegerElectionTimeout=", testutil.Steady.Milliseconds())
