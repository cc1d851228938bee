package client

import (
	"context"
	"fmt"
	"hash/crc32"

	"dlnode/internal/base/disk"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// OfferBackup asks the node what it has committed.
func (c *Client) OfferBackup(ctx context.Context) (offer store.BackupOffer, err error) {
	err = c.readJSON(ctx, remoting.NewCommand(remoting.OfferBackup), &offer)
	if HasCode(err, remoting.NotSupported) {
		err = fmt.Errorf("%s gives no backups: it is not dlnode: %w", c.addr, err)
	}
	return offer, err
}

// ReadLog returns up to length bytes of the node's log, which it has checked.
func (c *Client) ReadLog(ctx context.Context, pos, length int64) ([]byte, error) {
	return c.readStretch(ctx, remoting.NewCommand(remoting.ReadLog), pos, length)
}

// ReadBase returns up to length bytes, after the first skip, of the base state of the segment at pos.
func (c *Client) ReadBase(ctx context.Context, pos, skip, length int64) ([]byte, error) {
	return c.readStretch(ctx, remoting.NewCommand(remoting.ReadBase, "skip", skip), pos, length)
}

func (c *Client) readStretch(ctx context.Context, req *remoting.Command, pos, length int64) ([]byte, error) {
	req.AddInt("pos", pos)
	req.AddInt("length", length)
	resp, err := c.read(ctx, req)
	if err != nil {
		return nil, err
	}
	if sum, err := resp.Int("crc"); err != nil || sum != int64(crc32.Checksum(resp.Body, disk.Castagnoli)) || int64(len(resp.Body)) > length {
		return nil, fmt.Errorf("the answer from %s for pos %d was damaged on its way", c.addr, pos)
	}
	return resp.Body, nil
}
