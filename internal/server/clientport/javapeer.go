package clientport

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"

	"dlnode/internal/base/wait"
	"dlnode/internal/broker"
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

func encodeJavaTable(x *exchange, t broker.JavaTables) *remoting.Command {
	if x.req.Code == remoting.GetDelayOffsets {
		return &remoting.Command{Body: javameta.Delays.Render(t.Delays)}
	}
	return &remoting.Command{Body: javameta.Offsets.Render(t.Offsets)}
}

// javaTimerCheckpoint says that every timer of the Java broker's own kind has
// fired. A log has those only from before dlnode took it over.
func javaTimerCheckpoint(s *Server) *remoting.Command {
	_, end := s.core.Store.Offsets(javameta.TimerTopic, 0)
	resp := new(remoting.Command)
	for _, n := range []int64{s.core.Clock().Truncate(time.Second).UnixMilli(), 0, end, end, 0, 0, 0} {
		resp.Body = binary.BigEndian.AppendUint64(resp.Body, uint64(n))
	}
	return resp
}

// emptyTable answers for something of which dlnode has none.
func emptyTable(name string) func(*Server) *remoting.Command {
	return func(*Server) *remoting.Command { return versionedTable(name, struct{}{}) }
}

// mirror copies a Java master's metadata.
type mirror struct {
	store    *store.Store
	security *Security
	master   func() string // its client address

	addr   string
	client *remoting.Client
	// progress is offsets and delay progress, which wait until the log has come as far
	// as the master's had. Promoted with less, this node would skip messages.
	progress map[*javameta.File][]byte
	due      int64
}

// run goes on for as long as the node is a slave.
func (m *mirror) run(ctx context.Context, log hclog.Logger) {
	defer m.reset()
	var complained time.Time
	for pause := broker.SweepPeriod; wait.Sleep(ctx, pause); {
		st := m.store.Status()
		if st.Role != store.RoleSlave {
			return
		}
		if pause = broker.SweepPeriod; st.SlaveState != store.SlaveFollowing || st.Members[0].ClientAddr != "" {
			m.reset()
			continue
		}
		pause = mirrorPeriod
		if err := m.copy(ctx); err != nil {
			if m.reset(); time.Since(complained) > time.Minute && ctx.Err() == nil {
				complained = time.Now()
				log.Warn("cannot copy the Java master's topics, groups and offsets", "error", err)
			}
		}
	}
}

func (m *mirror) reset() {
	if m.client != nil {
		m.client.Close()
	}
	m.addr, m.client, m.progress, m.due = "", nil, nil, 0
}

func (m *mirror) copy(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, mirrorLimit)
	defer cancel()
	addr := m.master()
	if addr == "" {
		return errors.New("its client address is not known: set masterAddress or namesrvAddr")
	}
	if addr != m.addr {
		m.reset()
		if m.client, err = m.security.dialJava(ctx, addr, true); err != nil {
			return err
		}
		m.addr = addr
	}
	for code, f := range map[int32]*javameta.File{remoting.GetTopicConfigs: javameta.Topics, remoting.GetGroupConfigs: javameta.Groups} {
		body, err := m.ask(ctx, code)
		if err == nil {
			err = m.store.MirrorJavaConfig(f.Name, body)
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
	if m.store.Status().CommittedPos < m.due {
		return nil
	}
	for f, body := range m.progress {
		if err := m.store.MirrorJavaConfig(f.Name, body); err != nil {
			return err
		}
	}
	m.progress = nil
	return nil
}
