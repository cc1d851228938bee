package broker

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"dlnode/internal/base/fault"
	"dlnode/internal/base/wait"
	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/javameta"
	"dlnode/store"
)

// The Java broker keeps metadata outside its log, so a slave asks its master for whole tables.

const (
	// mirrorPeriod is how often a slave of a Java master asks. A Java slave does every 10 s.
	mirrorPeriod = 2 * time.Second
	mirrorLimit  = 10 * time.Second
)

func init() {
	serve(map[int32]handler{
		remoting.GetAllOffsets:      leaderRead(noFields, (*Broker).javaOffsets),
		remoting.GetDelayOffsets:    leaderRead(noFields, (*Broker).javaDelays),
		remoting.GetTimerCheckpoint: onThisNode(noFields, (*Broker).javaTimerCheckpoint),
		remoting.GetTimerMetrics:    onThisNode(noFields, emptyTable("timingCount")),
		remoting.GetRequestModes:    onThisNode(noFields, emptyTable("messageRequestModeMap")),
	})
}

func (b *Broker) javaOffsets(nothing) (*remoting.Command, error) {
	table := javameta.Table{}
	maps.Copy(table, b.store.MetaTable(offsetsTable))
	javameta.AddChecker(table, b.store.RuntimeInfo())
	return &remoting.Command{Body: javameta.Offsets.Render(table)}, nil
}

func (b *Broker) javaDelays(nothing) (*remoting.Command, error) {
	return &remoting.Command{Body: javameta.Delays.Render(b.store.MetaTable(javameta.Delays.Table))}, nil
}

// javaTimerCheckpoint says that every timer of the Java broker's own kind has
// fired. A log has those only from before dlnode took it over.
func (b *Broker) javaTimerCheckpoint(nothing) (*remoting.Command, error) {
	_, end := b.store.Offsets(javameta.TimerTopic, 0)
	body, err := binary.Append(nil, binary.BigEndian, []int64{fault.Now().Truncate(time.Second).UnixMilli(), 0, end, end, 0, 0, 0})
	return &remoting.Command{Body: body}, err
}

// emptyTable answers for something of which dlnode has none.
func emptyTable(name string) func(*Broker, nothing) (*remoting.Command, error) {
	return func(*Broker, nothing) (*remoting.Command, error) { return versionedTable(name, nothing{}), nil }
}

// mirror copies a Java master's metadata.
type mirror struct {
	b      *Broker
	addr   string
	client *remoting.Client
	// progress is offsets and delay progress, which wait until the log has come as far
	// as the master's had. Promoted with less, this node would skip messages.
	progress map[*javameta.File][]byte
	due      int64
}

// mirrorLoop runs for as long as the node is a slave.
func (b *Broker) mirrorLoop() {
	m := &mirror{b: b}
	defer m.reset()
	var complained time.Time
	for pause := sweepPeriod; wait.Sleep(b.serving, pause); {
		st := b.store.Status()
		if st.Role != store.RoleSlave {
			return
		}
		if pause = sweepPeriod; st.SlaveState != store.SlaveFollowing || st.Members[0].ClientAddr != "" {
			m.reset()
			continue
		}
		pause = mirrorPeriod
		if err := m.copy(); err != nil {
			if m.reset(); time.Since(complained) > time.Minute && b.serving.Err() == nil {
				complained = time.Now()
				b.log.Warn("cannot copy the Java master's topics, groups and offsets", "error", err)
			}
		}
	}
}

func (m *mirror) reset() {
	if m.client != nil {
		m.client.Close()
	}
	*m = mirror{b: m.b}
}

func (m *mirror) copy() (err error) {
	b := m.b
	ctx, cancel := context.WithTimeout(b.serving, mirrorLimit)
	defer cancel()
	addr := b.opts.MasterAddr
	if named := b.namedMaster.Load(); addr == "" && named != nil {
		addr = *named
	}
	if addr == "" {
		return errors.New("its client address is not known: set masterAddress or namesrvAddr")
	}
	if addr != m.addr {
		m.reset()
		if m.client, err = b.dial(ctx, addr, javaBroker); err != nil {
			return err
		}
		m.addr = addr
	}
	for code, f := range map[int32]*javameta.File{remoting.GetTopicConfigs: javameta.Topics, remoting.GetGroupConfigs: javameta.Groups} {
		body, err := m.ask(ctx, code)
		if err == nil {
			err = b.store.MirrorJavaConfig(f.Name, body)
		}
		if err != nil {
			return err
		}
	}
	if err := m.applyProgress(); err != nil || m.progress != nil {
		return err
	}
	if err := m.askProgress(ctx); err != nil {
		return err
	}
	return m.applyProgress()
}

func (m *mirror) ask(ctx context.Context, code int32) ([]byte, error) {
	resp, err := m.client.Call(ctx, &remoting.Command{Code: code})
	if err != nil {
		return nil, err
	}
	if resp.Code != remoting.Success {
		return nil, fmt.Errorf("%s answers request %d with code %d: %.200q", m.addr, code, resp.Code, resp.Remark)
	}
	return resp.Body, nil
}

func (m *mirror) askProgress(ctx context.Context) (err error) {
	m.progress = map[*javameta.File][]byte{}
	for code, f := range map[int32]*javameta.File{remoting.GetAllOffsets: javameta.Offsets, remoting.GetDelayOffsets: javameta.Delays} {
		if m.progress[f], err = m.ask(ctx, code); err != nil {
			return err
		}
	}
	var info struct{ Table map[string]string }
	body, err := m.ask(ctx, remoting.GetRuntimeInfo)
	if err == nil {
		err = javameta.Decode(body, &info)
	}
	if err == nil {
		m.due, err = strconv.ParseInt(info.Table["commitLogMaxOffset"], 10, 64)
	}
	return err
}

func (m *mirror) applyProgress() error {
	if m.b.store.Status().CommittedPos < m.due {
		return nil
	}
	for f, body := range m.progress {
		if err := m.b.store.MirrorJavaConfig(f.Name, body); err != nil {
			return err
		}
	}
	m.progress = nil
	return nil
}
