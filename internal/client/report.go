package client

import "github.com/gimbal/gimbal/internal/ledger"

// Report sums the client's receipts.
func (c *Client) Report() ledger.Report { return c.ledger.Report() }
