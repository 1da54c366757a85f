package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/types"
	"regexp"
	"slices"
	"strings"
)

var metricConstructor = regexp.MustCompile(`^metrics\.New(Counter|Gauge|Histogram)(?:Vec)?$`)

type metric struct {
	Name, Type, Help string
	Labels           []string
}

// writeMetrics writes the page of metrics, and returns their names. It reads the source, because a running process
// does not show a metric that has labels until it has a value.
func writeMetrics() ([]string, error) {
	var all []metric
	err := inspectProduct(func(node ast.Node) {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			return
		}
		if match := metricConstructor.FindStringSubmatch(types.ExprString(call.Fun)); match != nil {
			all = append(all, parseMetric(strings.ToLower(match[1]), call.Args))
		}
	})
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(all, func(m metric) bool { return m.Name == "" || m.Help == "" }) {
		return nil, errors.New("every metric needs a literal Name and Help, for docs/metrics.md")
	}
	slices.SortFunc(all, func(a, b metric) int { return strings.Compare(a.Name, b.Name) })
	var names []string
	for _, m := range all {
		names = append(names, fmt.Sprint("metric ", m.Name, " ", m.Type, " ", m.Labels))
	}
	return names, write("docs/metrics.md", "metrics.md.tmpl", all)
}

func parseMetric(kind string, args []ast.Expr) metric {
	options := map[string]string{}
	for node := range ast.Preorder(args[0]) {
		if field, ok := node.(*ast.KeyValueExpr); ok {
			options[types.ExprString(field.Key)] = stringOf(field.Value)
		}
	}
	m := metric{Name: options["Name"], Type: kind, Help: options["Help"]}
	if labels, ok := args[len(args)-1].(*ast.CompositeLit); ok {
		for _, label := range labels.Elts {
			m.Labels = append(m.Labels, stringOf(label))
		}
	}
	return m
}
