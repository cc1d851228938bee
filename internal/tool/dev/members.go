package dev

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"dlnode/internal/base/ports"
)

// size is the number of nodes.
const size = 3

// A member is a node's name and addresses. They are kept beside the stores,
// because message ids hold the address that clients dial to look them up.
type member struct {
	ID         string `json:"id"`
	ClientAddr string `json:"clientAddr"`
	PeerAddr   string `json:"peerAddr"`
}

// loadMembers reserves the addresses of the group in dir, choosing them if the
// group is new.
func loadMembers(dir string, reserved *ports.Set) ([]member, error) {
	path := filepath.Join(dir, "members.json")
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return createMembers(path, reserved)
	}
	if err != nil {
		return nil, err
	}
	var members []member
	if err := json.Unmarshal(data, &members); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(members) != size {
		return nil, fmt.Errorf("%s: %d members, want %d", path, len(members), size)
	}
	for _, m := range members {
		for _, addr := range []string{m.ClientAddr, m.PeerAddr} {
			if err := reserved.Claim(addr); err != nil {
				return nil, fmt.Errorf("an address in %s is taken; is this group running already? %w", path, err)
			}
		}
	}
	return members, nil
}

func createMembers(path string, reserved *ports.Set) (members []member, err error) {
	for i := range size {
		m := member{ID: fmt.Sprintf("n%d", i)}
		for _, addr := range []*string{&m.ClientAddr, &m.PeerAddr} {
			if *addr, err = reserved.Reserve(); err != nil {
				return nil, err
			}
		}
		members = append(members, m)
	}
	data, err := json.MarshalIndent(members, "", "  ")
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	return members, os.WriteFile(path, append(data, '\n'), 0o600)
}
