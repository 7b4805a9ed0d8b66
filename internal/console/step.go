package console

import "strings"

// Step reports on a step of publishing or the like: in bytes if it is a download, and otherwise as a count.
func (m *Meter) Step(step string, done, total int64) {
	if strings.Contains(step, "downloading") {
		m.Bytes(step, done, total)
	} else {
		m.Count(step, done, total)
	}
}
