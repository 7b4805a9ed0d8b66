package client

import "context"

// Reachable says why no entry accepts this client, if none does. It spends no credit.
func (c *Client) Reachable(ctx context.Context) error {
	_, err := c.findEntry(ctx, nil)
	return err
}
