package chain

// LosePatience leaves it to blocks alone to say when a transaction is stuck.
func (c *Contract) LosePatience() { c.patience = 0 }
