package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/preview"
	"github.com/osc-ccm/osc-ccm/internal/textfile"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

func newPlanCommand() *cobra.Command {
	var flags targetFlags
	var req preview.Request
	var file, clusterCIDR string
	var tags map[string]string
	repair := controller.Fix
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Print what the controller would change now, and change nothing",
		Long:  "Print what the controller would change now, and change nothing. Give it the flags that the controller has.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			var tagsErr, cidrErr, fileErr error
			req.LoadBalancers.Tags, tagsErr = loadbalancer.ParseTags(tags)
			req.ClusterCIDR, cidrErr = routes.ParseClusterCIDR(clusterCIDR)
			if file != "" {
				req.Manifests, fileErr = readManifests(file, cmd.InOrStdin())
			}
			if err := errors.Join(tagsErr, cidrErr, fileErr, req.Endpoint.Validate()); err != nil {
				return err
			}
			ctx, target, err := flags.open(cmd.Context())
			if err != nil {
				return err
			}
			req.LoadBalancers.SharedGroup, req.LoadBalancers.NoNodeRules = target.cloudConfig.SharedGroup, target.cloudConfig.NoNodeRules
			req.LoadBalancers.ReportOnly, req.Client = repair == controller.Report, target.kube
			if req.Services, req.Nodes, err = target.objects(ctx); err != nil {
				return err
			}
			report, err := preview.Make(ctx, target.inventory, req)
			if err != nil {
				return err
			}
			return flags.output.write(cmd.OutOrStdout(), report)
		},
	}
	fs := cmd.Flags()
	flags.addFlags(fs)
	req.Endpoint.AddFlags(fs)
	fs.StringVarP(&file, "filename", "f", "", "Plan only the Services in this YAML or JSON file, as if it were applied. - is standard input.")
	fs.StringVar(&clusterCIDR, "cluster-cidr", "", "The pods' range, if the controller routes it.")
	fs.Var(&repair, "drift-repair", "With report, repairs are listed as held back.")
	fs.Var(cliflag.NewMapStringString(&tags), "extra-loadbalancer-tags", "Tags for the LBU of every Service, as key=value pairs.")
	return cmd
}

func readManifests(path string, stdin io.Reader) (services []*v1.Service, err error) {
	var data []byte
	if path == "-" {
		data, err = textfile.ReadAll(stdin)
	} else {
		data, err = textfile.Read(path)
	}
	if err != nil {
		return nil, err
	}
	if services, err = preview.ParseManifests(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return services, nil
}
