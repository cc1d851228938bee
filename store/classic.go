package store

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"time"

	"dlnode/internal/ha"
)

// These come with a Receipt: the message is in the master's log, but not yet as
// safe as the settings ask. Each also matches ErrUnknownOutcome.
var (
	// ErrFlushTimeout is FLUSH_DISK_TIMEOUT: the disk took longer than SyncFlushTimeout.
	ErrFlushTimeout = ha.ErrFlushTimeout
	// ErrSlaveUnavailable is SLAVE_NOT_AVAILABLE: a SyncMaster has no slave within MaxSlaveLag.
	ErrSlaveUnavailable = ha.ErrSlaveUnavailable
	// ErrSlaveTimeout is FLUSH_SLAVE_TIMEOUT: no slave acknowledged within SlaveTimeout.
	ErrSlaveTimeout = ha.ErrSlaveTimeout
)

// ClassicRole is RocketMQ's brokerRole.
type ClassicRole int

// The classic roles.
const (
	// AsyncMaster acknowledges a put without waiting for a slave.
	AsyncMaster ClassicRole = iota
	// SyncMaster acknowledges a put once a slave has it too.
	SyncMaster
	// Slave copies a master's log, and refuses puts with ErrNotLeader.
	Slave
)

// ClassicOptions configure a node without peers.
type ClassicOptions struct {
	Role ClassicRole
	// Listen is the host:port that slaves connect to (haListenPort). Empty opens
	// none. A slave opens it once it is promoted.
	Listen string
	// MasterAddr (haMasterAddress) is the master's Listen. A slave without one
	// waits for SetMasterAddr or AppendLog.
	MasterAddr string
	// HeartbeatInterval (haSendHeartbeatInterval) is the longest that either end stays silent. Default 5 s.
	HeartbeatInterval time.Duration
	// HousekeepingInterval (haHousekeepingInterval) is how long a silent peer is waited for. Default 20 s.
	HousekeepingInterval time.Duration
	// SlaveTimeout (slaveTimeout) is how long a put waits for a slave. Default 3 s.
	SlaveTimeout time.Duration
	// TransferBatchSize (haTransferBatchSize) limits a frame to a slave. Default 32 KiB.
	TransferBatchSize int
	// MaxSlaveLag (haSlaveFallbehindMax) is the lag, in bytes, from which a slave is not waited for. Default 256 MiB.
	MaxSlaveLag int64
	// ManualConfirm (duplicationEnable) keeps records from readers until SetConfirmOffset has passed them.
	ManualConfirm bool
}

func (o ClassicOptions) withDefaults() ClassicOptions {
	o.HeartbeatInterval = cmp.Or(o.HeartbeatInterval, 5*time.Second)
	o.HousekeepingInterval = cmp.Or(o.HousekeepingInterval, 20*time.Second)
	o.SlaveTimeout = cmp.Or(o.SlaveTimeout, 3*time.Second)
	o.TransferBatchSize = cmp.Or(o.TransferBatchSize, 32<<10)
	o.MaxSlaveLag = cmp.Or(o.MaxSlaveLag, 256<<20)
	return o
}

func (o ClassicOptions) check() error {
	return errors.Join(
		inRange("brokerRole", o.Role, AsyncMaster, Slave),
		checkHAAddr("haListenPort", o.Listen),
		checkHAAddr("haMasterAddress", o.MasterAddr),
		inRange("haSendHeartbeatInterval", o.HeartbeatInterval, time.Millisecond, time.Hour),
		inRange("haHousekeepingInterval", o.HousekeepingInterval, o.HeartbeatInterval+time.Millisecond, 24*time.Hour),
		inRange("slaveTimeout", o.SlaveTimeout, time.Millisecond, time.Hour),
		inRange("haTransferBatchSize", o.TransferBatchSize, 1, ha.MaxFrame),
		inRange("haSlaveFallbehindMax", o.MaxSlaveLag, 1, math.MaxInt64),
	)
}

func checkHAAddr(key, addr string) error {
	if addr == "" {
		return nil
	}
	_, port, err := net.SplitHostPort(addr)
	if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n == 0 {
		return fmt.Errorf("%s: %q: want host:port", key, addr)
	}
	return nil
}

// openClassic recovers the log of a node without peers.
func (s *Store) openClassic(_ bool) (err error) {
	s.classic, err = ha.Open(ha.Options{Log: s.log, SyncFlush: s.opts.Flush == SyncFlush, StateMachine: s.fsm})
	s.mode = s.classic
	return err
}

// appendNoWait is append for a message that asks not to wait for the disk or a slave.
func (s *Store) appendNoWait(records []byte, done func([]byte, error)) error {
	return s.classic.Append(records, done)
}
