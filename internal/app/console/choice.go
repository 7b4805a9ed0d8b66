package console

import (
	"errors"
	"slices"
	"strings"
)

// A Choice is a flag's value that is one of two or more lower-case words.
type Choice struct {
	Word  string
	Among []string
}

// Set implements pflag.Value.
func (c *Choice) Set(typed string) error {
	word := strings.ToLower(strings.TrimSpace(typed))
	if !slices.Contains(c.Among, word) {
		return errors.New("choose " + c.list())
	}
	c.Word = word
	return nil
}

func (c *Choice) String() string { return c.Word }

// Type implements pflag.Value.
func (*Choice) Type() string { return "string" }

func (c *Choice) list() string {
	last := len(c.Among) - 1
	return strings.Join(c.Among[:last], ", ") + " or " + c.Among[last]
}
