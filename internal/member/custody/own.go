package custody

import "strings"

// IsOwn reports whether the member's name says that the publisher runs it. That decides which remedies it is offered, and gives it no right.
func (m Member) IsOwn() bool {
	return m.Operator == "publisher" || strings.HasPrefix(m.Operator, "founder-")
}
