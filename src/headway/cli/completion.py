"""`completion`: the script that teaches a shell Headway's commands, options and job numbers."""

import click
from click.shell_completion import get_completion_class

from headway.cli.output import print_lines


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for tab completion in your shell.

    \b
    Examples:
      echo 'eval "$(headway completion bash)"' >> ~/.bashrc
      echo 'eval "$(headway completion zsh)"' >> ~/.zshrc
      headway completion fish > ~/.config/fish/completions/headway.fish
    """
    completer = get_completion_class(shell)
    assert completer
    print_lines(
        [completer(context.find_root().command, {}, "headway", "_HEADWAY_COMPLETE").source()]
    )
