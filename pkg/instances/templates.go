package instances

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/template/parse"

	// This is text/template without method calls. With them, the linker keeps every method, and the binary grows by half.
	template "github.com/DataDog/datadog-agent/pkg/template/text"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// methods are those that a template may call. Each is a function of its receiver, which is any where a field or a tag
// can have the same name.
var methods = template.FuncMap{
	"Has":        cluster.Tags.Has,
	"With":       cluster.Tags.With,
	"ClusterIDs": cluster.Tags.ClusterIDs,
	"Service":    func(tags cluster.Tags) string { return cmp.Or(tags["Service"], tags.Service()) },
	"Roles":      func(receiver any) (any, error) { return member(receiver, "Roles") },
	"Region":     func(receiver any) (any, error) { return member(receiver, "Region") },
}

func member(receiver any, name string) (any, error) {
	var members map[string]any
	switch r := receiver.(type) {
	case templateData:
		members = map[string]any{"Roles": r.Roles, "Region": r.Region}
	case cluster.Zone:
		members = map[string]any{"Region": r.Region()}
	case cluster.Tags:
		if members = map[string]any{"Roles": r.Roles()}; r.Has(name) {
			members[name] = r[name]
		}
	}
	if members[name] == nil {
		return nil, fmt.Errorf("%T has no %s", receiver, name)
	}
	return members[name], nil
}

// parseTemplate parses a template, and turns each call of a method into a call of its function.
func parseTemplate(name, text string) (*template.Template, error) {
	parsed, err := template.New(name).Option("missingkey=error").Parse(strings.TrimSpace(text))
	if err != nil {
		return nil, err
	}
	for _, defined := range parsed.Templates() {
		rewriteCalls(defined.Root)
	}
	return parsed.Funcs(methods), nil
}

func rewriteCalls(node parse.Node) {
	var branch *parse.BranchNode
	switch n := node.(type) {
	case *parse.ListNode:
		for _, child := range cmp.Or(n, &parse.ListNode{}).Nodes {
			rewriteCalls(child)
		}
	case *parse.PipeNode:
		for _, command := range cmp.Or(n, &parse.PipeNode{}).Cmds {
			rewriteCommand(command)
		}
	case *parse.ActionNode:
		rewriteCalls(n.Pipe)
	case *parse.TemplateNode:
		rewriteCalls(n.Pipe)
	case *parse.ChainNode:
		rewriteCalls(n.Node)
	case *parse.IfNode:
		branch = &n.BranchNode
	case *parse.RangeNode:
		branch = &n.BranchNode
	case *parse.WithNode:
		branch = &n.BranchNode
	}
	if branch != nil {
		rewriteCalls(branch.Pipe)
		rewriteCalls(branch.List)
		rewriteCalls(branch.ElseList)
	}
}

// rewriteCommand makes `Has .Tags "a"` of `.Tags.Has "a"`, and `len (Roles .Tags)` of `len .Tags.Roles`.
func rewriteCommand(command *parse.CommandNode) {
	for i, arg := range slices.Backward(command.Args) {
		rewriteCalls(arg)
		switch call := asCall(arg); {
		case call == nil:
		case i == 0:
			command.Args = append(call, command.Args[1:]...)
		default:
			command.Args[i] = &parse.PipeNode{Cmds: []*parse.CommandNode{{Args: call}}}
		}
	}
}

// asCall cuts the name of a method off an operand, and returns its function and its receiver. Otherwise it returns nil.
func asCall(operand parse.Node) []parse.Node {
	var names *[]string
	alone := parse.Node(&parse.DotNode{})
	switch n := operand.(type) {
	case *parse.FieldNode:
		names = &n.Ident
	case *parse.VariableNode:
		names = &n.Ident
	case *parse.ChainNode:
		names, alone = &n.Field, n.Node
	default:
		return nil
	}
	last := len(*names) - 1
	method := (*names)[last]
	if methods[method] == nil {
		return nil
	}
	if *names = (*names)[:last]; last == 0 {
		operand = alone
	}
	return []parse.Node{parse.NewIdentifier(method), operand}
}
