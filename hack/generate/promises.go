package main

import (
	"encoding/json"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
)

const (
	module = "github.com/osc-ccm/osc-ccm/"
	// promisesFile lists every name that users can rely on. Lines are only ever added.
	promisesFile = "hack/promises.txt"
)

// keepPromises fails if a name in promisesFile is gone, and adds the new ones.
func keepPromises(names []string) error {
	promised, err := os.ReadFile(promisesFile)
	if err != nil {
		return err
	}
	slices.Sort(names)
	var broken []string
	for line := range strings.Lines(string(promised)) {
		if _, kept := slices.BinarySearch(names, strings.TrimSpace(line)); !kept {
			broken = append(broken, line)
		}
	}
	if len(broken) > 0 {
		return fmt.Errorf("users rely on these, so they must stay; only one that was never released may leave %s:\n%s", promisesFile, strings.Join(broken, ""))
	}
	return os.WriteFile(promisesFile, []byte(strings.Join(slices.Compact(names), "\n")+"\n"), 0o644)
}

func (r flagReference) names() (names []string) {
	for _, f := range slices.Concat(r.Own, r.Upstream) {
		names = append(names, "flag "+f.Name)
	}
	for _, c := range r.Commands {
		names = append(names, "command "+c.Name)
		for _, name := range c.Shared {
			names = append(names, "flag "+c.Name+" "+name)
		}
		for _, f := range c.Own {
			names = append(names, "flag "+c.Name+" "+f.Name)
		}
	}
	return names
}

// annotationNames reads the parser's table.
func annotationNames() (names []string, err error) {
	list, err := output("go", "run", "./pkg/loadbalancer/annotations/gendoc")
	for name := range strings.FieldsSeq(list) {
		names = append(names, "annotation "+name)
	}
	return names, err
}

type valuesSchema struct {
	Properties map[string]valuesSchema `json:"properties"`
}

func (s valuesSchema) names(prefix string) (names []string) {
	for key, property := range s.Properties {
		names = slices.Concat(names, []string{prefix + key}, property.names(prefix+key+"."))
	}
	return names
}

func chartValueNames() ([]string, error) {
	var schema valuesSchema
	data, err := os.ReadFile("deploy/helm/values.schema.json")
	if err == nil {
		err = json.Unmarshal(data, &schema)
	}
	return schema.names("value "), err
}

// goNames lists what an outside program can reach: all that pkg/ exports, and the fields and methods of the
// internal types that it can get hold of through a result or a field.
func goNames() ([]string, error) {
	list, err := output("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", "./pkg/...")
	if err != nil {
		return nil, err
	}
	exports := map[string]string{}
	for line := range strings.Lines(list) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	api := goAPI{seen: map[*types.TypeName]bool{}}
	for path := range exports {
		if !strings.HasPrefix(path, module+"pkg/") || strings.Contains(path, "/internal/") {
			continue
		}
		pkg, err := compiled.Import(path)
		if err != nil {
			return nil, err
		}
		for _, name := range pkg.Scope().Names() {
			api.add(pkg.Name(), pkg.Scope().Lookup(name))
		}
	}
	return api.names, nil
}

type goAPI struct {
	names []string
	seen  map[*types.TypeName]bool
}

func (a *goAPI) add(owner string, object types.Object) {
	if object.Exported() {
		a.names = append(a.names, fmt.Sprintf("go %s.%s %s", owner, object.Name(), describeType(object.Type())))
		a.follow(object.Type())
	}
}

// describeType leaves out the names of parameters, on which no caller depends.
func describeType(t types.Type) string {
	signature, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, (*types.Package).Name)
	}
	unnamed := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
		}
		return types.NewTuple(vars...)
	}
	return types.TypeString(types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic()), (*types.Package).Name)
}

func (a *goAPI) follow(t types.Type) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		a.followNamed(t)
	case *types.Signature:
		for result := range t.Results().Variables() {
			a.follow(result.Type())
		}
	case interface{ Elem() types.Type }:
		a.follow(t.Elem())
	}
}

func (a *goAPI) followNamed(t *types.Named) {
	name := t.Obj()
	if name.Pkg() == nil || !strings.HasPrefix(name.Pkg().Path(), module) || a.seen[name] {
		return
	}
	a.seen[name] = true
	owner, receiver := name.Pkg().Name()+"."+name.Name(), types.Type(t)
	if !types.IsInterface(t) {
		receiver = types.NewPointer(t)
	}
	for method := range types.NewMethodSet(receiver).Methods() {
		a.add(owner, method.Obj())
	}
	if fields, ok := t.Underlying().(*types.Struct); ok {
		for field := range fields.Fields() {
			a.add(owner, field)
		}
	}
	a.follow(t.Underlying())
}
