package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/app/prompt"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/model/text"
)

// A chatCommand may be typed in place of a message.
type chatCommand struct {
	name, argument, help string
	run                  func(argument string) error
}

var errQuit = errors.New("the chat has ended")

// commandLine does not match a path, or several lines.
var commandLine = regexp.MustCompile(`^(/[\pL?-]*)(?: +(.*))?$`)

// A conversation is a chat at a terminal.
type conversation struct {
	*asker
	client  *client.Client
	history []text.Message
	// screen shows the prompt, and what commands say.
	screen io.Writer
}

func (a *asker) converse(ctx context.Context, opened *client.Client) (err error) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP) // It would otherwise leave the terminal raw.
	defer stop()
	if a.joined == nil {
		a.joined = client.Only(opened)
	}
	c := &conversation{asker: a, screen: a.cmd.ErrOrStderr()}
	if stdout := a.cmd.OutOrStdout(); !console.IsTerminal(c.screen) && console.IsTerminal(stdout) { // The log has been sent elsewhere.
		c.screen = stdout
	}
	if err := c.turnTo(ctx, opened, a.model); err != nil {
		return err
	}
	a.commands = append(a.commands,
		chatCommand{"/model", "[NAME]", "list the models, or go on with another", func(name string) error { return c.changeModel(ctx, name) }},
		chatCommand{"/new", "", "start another conversation", func(string) error { c.history = nil; return nil }},
		chatCommand{"/help", "", "show this", func(string) error { return c.help(c.screen) }},
		chatCommand{"/quit", "", "end the chat, as Ctrl-D does", func(string) error { return errQuit }},
	)
	var names []string
	for _, command := range a.commands {
		names = append(names, command.name)
	}
	console.Printf(c.screen, "Commands: %s\n", strings.Join(names, " "))
	typed, err := prompt.Open(a.cmd.InOrStdin().(*os.File), c.screen, names)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, typed.Close()) }()
	for {
		console.Printf(c.screen, "\n")
		line, ok := typed.Read(ctx)
		if !ok {
			return nil
		}
		switch err := c.obey(ctx, line); {
		case errors.Is(err, errQuit):
			return nil
		case ctx.Err() != nil:
			return err
		case err != nil:
			console.Printf(c.screen, "%s\n", printable.Text(err.Error()))
		}
	}
}

func (c *conversation) obey(ctx context.Context, line string) error {
	trimmed := strings.TrimSpace(line)
	if words := commandLine.FindStringSubmatch(trimmed); words != nil {
		i := slices.IndexFunc(c.commands, func(command chatCommand) bool { return strings.EqualFold(command.name, words[1]) })
		if i < 0 || words[2] != "" && c.commands[i].argument == "" {
			return fmt.Errorf("%s is not a command that /help lists, so nothing was sent; to send it as a message, put another / before it", printable.Line(trimmed))
		}
		return c.commands[i].run(words[2])
	}
	if strings.HasPrefix(trimmed, "//") && commandLine.MatchString(trimmed[1:]) && !strings.HasPrefix(trimmed, "// ") { // That would be a comment in code.
		line = trimmed[1:]
	}
	return c.send(ctx, line)
}

// send keeps as much of an answer as came before Ctrl-C, as the web page does.
func (c *conversation) send(ctx context.Context, line string) error {
	message, err := asMessage("the message", []byte(line))
	if message == "" {
		return err
	}
	answering, done := console.Interruptible(ctx)
	defer done()
	reply, err := c.ask(answering, c.client.Current(answering), c.history, message)
	if err != nil && answering.Err() != nil && ctx.Err() == nil {
		if console.Printf(c.screen, "(Stopped.)\n"); reply == "" {
			return nil
		}
	} else if err != nil {
		return fmt.Errorf("%w\n(The conversation is kept; /new starts another.)", err)
	}
	c.history = append(c.history, text.Message{Role: "user", Content: message}, text.Message{Role: "assistant", Content: reply})
	return nil
}

func (c *conversation) help(out io.Writer) error {
	w := console.NewTable(out)
	for _, command := range c.commands {
		console.Printf(w, "%s %s\t%s\n", command.name, command.argument, command.help)
	}
	console.Printf(w, "\nThe arrow keys edit the line and bring back earlier ones. A paste is part of one message, which Enter sends. Ctrl-C stops an answer.\n")
	return w.Flush()
}

func (c *conversation) turnTo(ctx context.Context, opened *client.Client, name string) error {
	version, err := opened.Resolve(ctx, name)
	if err == nil {
		c.client, c.model = opened, name
		console.Printf(c.screen, "Chatting with %s.\n", version.Name)
	}
	return err
}

func (c *conversation) changeModel(ctx context.Context, name string) error {
	if name == "" {
		return c.listModels(ctx)
	}
	model, version := c.joined.Choose(name)
	opened, err := model.Open(ctx)
	if err == nil {
		err = c.turnTo(ctx, opened, version)
	}
	return c.joined.Explain(err)
}

func (c *conversation) listModels(ctx context.Context) error {
	listings, err := c.joined.List(ctx)
	if err != nil {
		return err
	}
	if err := writeModels(c.screen, describeJoined(listings)); err != nil {
		return err
	}
	return c.turnTo(ctx, c.client, c.model)
}
